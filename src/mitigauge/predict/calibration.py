"""Works out from a campaign's micro-benchmarks what each kind of event costs in a configuration."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from mitigauge.errors import InputError
from mitigauge.stats.compare import compare
from mitigauge.stats.result import Caveat, Comparison, Kind

#: What a campaign must measure, as words for `mitigauge run --benchmark`.
CHECKS = ("syscall", "syscall_files", "working_set_4k", "context_switch", "page_fault", "cpu")
HINT = f"mitigauge run --benchmark {','.join(CHECKS)},gather,indirect_branch"
#: The model does not use these, but says when they slow down more than its compute term.
SPECIAL_CODE = ("gather_avx2", "gather_avx512", "indirect_branch_plain")
COMPUTE = tuple(f"cpu_{k}" for k in ("integer", "float", "compression", "encryption", "nbody"))
PAGE_BYTES = 4096

_WALK = re.compile(r"working_set_4k_(\d{1,6})(kib|mib)")
_EVENTS: dict[str, Callable[[dict[str, float]], float]] = {
    "syscall": lambda work: work["calls"],
    "syscall_files": lambda work: work["calls"],
    "page_fault": lambda work: work["pages"] * work["passes"],
    "context_switch_processes": lambda work: 2 * work["round_trips"],
}
#: These bear on a verdict or on fastest-of-N, or are said once for the whole prediction.
_NOT_PASSED_ON = (Kind.NOT_AFTER_CORRECTION, Kind.UNEQUAL_RUNS, Kind.EMULATED)


@dataclass(frozen=True)
class EventCost:
    """This is the cost of one event of a benchmark: a call, a pass, a fault or a switch."""

    baseline_seconds: float
    slowdown: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class BootState:
    mitigations: str
    microcode: str
    release: str


@dataclass(frozen=True)
class Calibration:
    kernel: str
    configuration: str
    baseline: str
    cpu: str
    emulated: bool
    costs: dict[str, EventCost]
    boots: frozenset[BootState]
    baseline_boots: frozenset[BootState]
    warnings: tuple[Caveat, ...]
    #: Whether it changes the timed process. What that costs depends on each program's own code.
    changes_process: bool = False

    @property
    def walks(self) -> list[tuple[int, str]]:
        """Return the pages and benchmark of each working set but the empty, smallest first."""
        sizes = ((pages_walked(name), name) for name in self.costs)
        return sorted((pages, name) for pages, name in sizes if pages)


def pages_walked(benchmark: str) -> int | None:
    found = _WALK.fullmatch(benchmark)
    return (int(found[1]) << (10 if found[2] == "kib" else 20)) // PAGE_BYTES if found else None


def calibrate(runs: pl.DataFrame, baseline: str | None) -> list[Calibration]:
    """Return a calibration for each configuration and CPU model, from micro-benchmarks alone."""
    names = [name for name in runs["benchmark"].unique() if _is_used(name)]
    used = runs.filter(pl.col("benchmark").is_in(names))
    kinds = used.partition_by("cpu", "emulated", as_dict=True)
    found = [each for key in sorted(kinds) for each in _of_one_cpu(kinds[key], baseline)]
    if not found:
        measured = used.filter(pl.col("benchmark") == "syscall")["configuration"].unique().sort()
        raise InputError(
            "A prediction needs the benchmark syscall in the baseline and in another "
            f"configuration, and these runs have it in: {', '.join(measured) or 'none'}. "
            f"Measure with: {HINT}\nTwo plain runs are given as: before=SOURCE after=SOURCE"
        )
    return found


def _is_used(name: str) -> bool:
    return name in (*_EVENTS, *COMPUTE, *SPECIAL_CODE) or pages_walked(name) is not None


def _of_one_cpu(runs: pl.DataFrame, baseline: str | None) -> list[Calibration]:
    configurations: dict[tuple[str, str], list[Comparison]] = defaultdict(list)
    for row in compare(_per_event(runs), baseline).comparisons:
        if not row.is_copy:
            configurations[row.kernel, row.configuration].append(row)
    found = []
    for (kernel, configuration), rows in configurations.items():
        # Of a benchmark that was measured at two sizes or in two states, the better known.
        best = {row.benchmark: row for row in sorted(rows, key=lambda row: row.boots)}
        if entry := best.get("syscall"):
            caveats = {c.kind: c for row in best.values() for c in row.warnings}
            found.append(
                Calibration(
                    kernel=kernel,
                    configuration=configuration,
                    baseline=entry.baseline,
                    cpu=runs["cpu"][0],
                    emulated=entry.emulated,
                    costs={name: _cost(row) for name, row in best.items()},
                    boots=_boots(runs, kernel, configuration),
                    baseline_boots=_boots(runs, entry.baseline_kernel, entry.baseline),
                    warnings=tuple(c for k, c in caveats.items() if k not in _NOT_PASSED_ON),
                    changes_process=_processes(runs, kernel, configuration)
                    != _processes(runs, entry.baseline_kernel, entry.baseline),
                )
            )
    return found


def _per_event(runs: pl.DataFrame) -> pl.DataFrame:
    works = runs.select("benchmark", "work").unique()
    events = pl.Series("events", [_events(*row) for row in works.iter_rows()], pl.Float64)
    joined = runs.join(works.with_columns(events), on=works.columns, maintain_order="left")
    return joined.with_columns(pl.col("seconds") / pl.col("events"))


def _events(benchmark: str, work: str) -> float:
    if benchmark in (*COMPUTE, *SPECIAL_CODE):
        return 1
    try:
        sizes = json.loads(work)
        events = float(_EVENTS[benchmark](sizes) if benchmark in _EVENTS else sizes["passes"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        events = 0
    if not 1 <= events < 1e15:
        raise InputError(
            f"The runs of {benchmark} do not say how much work they timed (work is {work!r}). "
            "Give the campaign's folder, or its whole CSV from mitigauge export."
        )
    return events


def _cost(row: Comparison) -> EventCost:
    typical = row.dots.filter("is_baseline", ~pl.col("control"))["seconds"].log().to_numpy().mean()
    return EventCost(math.exp(typical), row.slowdown, row.interval)


def _processes(runs: pl.DataFrame, kernel: str, configuration: str) -> set[str]:
    return set(runs.filter(kernel=kernel, configuration=configuration)["process"].unique())


def _boots(runs: pl.DataFrame, kernel: str, configuration: str) -> frozenset[BootState]:
    own = runs.filter(kernel=kernel, configuration=configuration, control=False)
    states = own.select("mitigations", "microcode", "release").unique()
    return frozenset(BootState(*row) for row in states.iter_rows())
