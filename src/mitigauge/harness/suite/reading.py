"""What a check's own functions make of its stage folder as it now is."""

import contextlib
import numbers
import os
import sys
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from reframe.core.exceptions import (
    ExpectedFailureError,
    PerformanceError,
    SkipTestError,
    UnexpectedSuccessError,
)

from mitigauge.harness import internals
from mitigauge.harness.suite.forking import forked
from mitigauge.settings.schema import Site
from mitigauge.store.direction import direction

#: Measured's hooks, which report on the proof and so have no part in it.
_OUR_HOOKS = ("require_good_records", "report_fastest")


@dataclass(frozen=True)
class Variable:
    #: Text if it is no number; None if the check could not find it.
    value: float | str | None
    unit: str
    #: "higher", "lower", or None where that is unclear.
    better: str | None


@dataclass
class Reading:
    status: str = "ok"
    reason: str = ""
    #: But for those that the site file ignores.
    variables: dict[str, Variable] = field(default_factory=dict)
    #: The files that the check's functions read.
    files: set[str] = field(default_factory=set)

    def value(self, name: str) -> float | str | None:
        return self.variables[name].value if name in self.variables else None


def read(test: Any, site: Site, code: int, nodes: list[str]) -> Reading:
    """Runs the rest of the pipeline on a copy. A reference that is missed is no failure here."""

    def rest() -> Reading:
        internals.take_over(test.job, lambda: None)
        internals.mark_ended(test.job, code, nodes)
        reading = Reading()
        _quieten(test)
        sys.addaudithook(partial(_note_reading, reading.files))
        for stage in (test.run_wait, test.sanity, test.performance):
            try:
                stage()
            except (UnexpectedSuccessError, PerformanceError):
                pass
            except Exception as error:
                # A reference can be marked as expected to fail too.
                is_missed = isinstance(error, ExpectedFailureError) and bool(test.perfvalues)
                if reading.status == "ok" and not is_missed:
                    is_skip = isinstance(error, SkipTestError | ExpectedFailureError)
                    reading.status, reading.reason = "skipped" if is_skip else "failed", str(error)
        reading.variables = _variables(test, site)
        return reading

    return forked(rest)


def _note_reading(files: set[str], event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and isinstance(arguments[0], str) and arguments[1] == "r":
        files.add(os.path.abspath(arguments[0]))


def declared(test: Any, site: Site) -> dict[str, Variable]:
    """Those that are known before the job has run."""

    def dry() -> dict[str, Variable]:
        _quieten(test)
        internals.make_dry(test)
        with contextlib.suppress(Exception):
            test.performance()
        found = _variables(test, site)
        return {name: found[name] for name in found if name in _values(test)}

    return forked(dry)


def _quieten(test: Any) -> None:
    """Hooks after the performance stage only pass results on, and must not do so for each copy."""
    hooks = type(test).pipeline_hooks()
    earlier = {h.__name__ for stage, hs in hooks.items() if stage != "post_performance" for h in hs}
    later = {hook.__name__ for hook in hooks.get("post_performance", ())} - earlier
    for name in (*_OUR_HOOKS, *later):
        test.disable_hook(name)
    test.require_reference = False


def _values(test: Any) -> dict[str, Any]:
    prefix = f"{test.current_partition.fullname}:"
    return {key.removeprefix(prefix): entry for key, entry in test.perfvalues.items()}


def _variables(test: Any, site: Site) -> dict[str, Variable]:
    found, values, options = {}, _values(test), site.reframe.of(type(test).__name__)
    for name, function in test.perf_variables.items():
        value, *reference = tuple(values.get(name, [None] * 4))[:4]
        if value is not None:
            value = float(value) if isinstance(value, numbers.Real) else str(value)
        better = options.better_of(name) or direction(function.unit, *reference)
        if better != "ignore":
            found[name] = Variable(value, function.unit, better)
    return found
