"""Describes a check without ReFrame, and chooses benchmarks by the words of a command line."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.node.schema import Values
from mitigauge.settings.layout import Unit
from mitigauge.settings.site import Site
from mitigauge.settings.tables import choices


def _no_inputs(site: Site, sizes: Values, folder: Path) -> Values:
    return {}


@dataclass(frozen=True)
class Check:
    name: str
    suite: str
    description: str
    placement: str
    #: The benchmarks that one job of this check can time, each with its parameters.
    variants: dict[str, Values]
    file: Path = Path()
    # The rest are those of the check's class. docs/development.md explains them.
    sources: str = ""
    program: str = ""
    make_target: str | None = ""
    least: dict[str, float] = field(default_factory=dict)
    inputs: Callable[[Site, Values, Path], Values] = _no_inputs
    #: Whether it is an ordinary ReFrame check of the site's, which harness/suite measures.
    is_ordinary: bool = False
    #: By benchmark. An ordinary check's come from the shape of its job, once that is known.
    units: dict[str, list[Unit]] | None = None
    #: How many nodes one run spans, unless it is for pairs.
    nodes: int = 1
    #: Of an application. Each is judged as a benchmark, and `wall_time` says whether its time is.
    metrics: tuple[str, ...] = ()
    wall_time: bool = True
    one_process: bool = False
    start_seconds: float = 0
    #: Whether the program that is timed may be compiled in the campaign.
    is_built_from_source: bool = True

    @property
    def judged(self) -> list[str]:
        """Return the names of the benchmarks that its results have."""
        metrics = [f"{self.name}.{each}" for each in self.metrics]
        return [*self.variants, *metrics] if self.wall_time else metrics

    def placement_of(self, benchmark: str) -> str:
        """Return a benchmark's placement. One of a check for pairs may need only one node."""
        return "node" if self.variants[benchmark].get("nodes") == 1 else self.placement


def chosen_from(check: Check, words: Sequence[str], exact: Sequence[str] = ()) -> list[str]:
    """Return the benchmarks of a check that the words choose.

    A word is `all`, a suite, a check, a benchmark, or the first words of benchmarks' names. A word
    among `exact` is never a prefix, so that netcat does not bring netcat_ubf.
    """
    metrics = (f"{check.name}.{each}" for each in check.metrics)
    if {"all", check.suite, check.name, *metrics}.intersection(words):
        return list(check.variants)
    prefixes = tuple(word.rstrip("_") + "_" for word in words if word not in exact)
    prefixes += tuple(word + mark for word in words for mark in "%+")
    # An ordinary check's performance variables are not known until it has run.
    named = {*words, *(word.rpartition(".")[0] for word in words if check.is_ordinary)}
    return [name for name in check.variants if name in named or name.startswith(prefixes)]


def whole_names(checks: Sequence[Check]) -> list[str]:
    return [name for check in checks for name in (check.name, *check.variants)]


def choose(checks: Sequence[Check], words: Sequence[str]) -> list[str]:
    exact = whole_names(checks)
    for word in words:
        if not any(chosen_from(check, [word], exact) for check in checks):
            known = sorted({"all", *(c.suite for c in checks), *(c.name for c in checks)})
            raise InputError(
                f"There is no benchmark or suite {word!r}. {choices(word, known)} "
                "Single benchmarks: mitigauge list"
            )
    return [name for check in checks for name in chosen_from(check, words, exact)]


def choose_with_files(
    checks: Sequence[Check], words: Sequence[str], paths: Sequence[str]
) -> list[str]:
    """Return the chosen benchmarks, and all those of a --check of which no word names any."""
    chosen = set(choose(checks, words))
    for path in paths:
        own = {name for c in checks if c.file.is_relative_to(path) for name in c.variants}
        if chosen.isdisjoint(own):
            chosen |= own
    return [name for check in checks for name in check.variants if name in chosen]
