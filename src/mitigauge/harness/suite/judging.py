"""Proves each run by the check's own sanity function, and reads its performance variables."""

import contextlib
import numbers
import os
import re
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from reframe.core.exceptions import (
    ExpectedFailureError,
    PerformanceError,
    SkipTestError,
    UnexpectedSuccessError,
)

from mitigauge.campaign.launch import asking_for_direction
from mitigauge.harness import internals
from mitigauge.harness.suite.forking import forked
from mitigauge.node.job import folders, metrics
from mitigauge.node.schema import Measurement, Metric
from mitigauge.settings.schema import Site
from mitigauge.store.direction import direction

NOT_OF_THIS_JOB = (
    "It has the same value before the job has run, so it cannot show what a configuration costs. "
    "A fixture or dependency runs only once, in production."
)
_ONLY_PRINTS = re.compile(r"\s*(echo|printf)\b[^`<|;&(\n]*")
#: Measured's hooks, which report on the proof and so have no part in it.
_OUR_HOOKS = ("require_good_records", "report_fastest")


@dataclass(frozen=True)
class Variable:
    """A performance variable of a check."""

    #: Text if it is no number; None if the check could not find it.
    value: float | str | None
    unit: str
    #: "higher", "lower", or None where that is unclear.
    better: str | None


@dataclass
class Reading:
    """What a check's own functions make of its stage folder."""

    status: str = "ok"
    reason: str = ""
    #: Those that the site file ignores are left out.
    variables: dict[str, Variable] = field(default_factory=dict)
    #: The files that the check's functions read.
    files: set[str] = field(default_factory=set)

    def value(self, name: str) -> float | str | None:
        return self.variables[name].value if name in self.variables else None


def read(test: Any, site: Site, code: int, nodes: list[str]) -> Reading:
    """Run the stages after the job on a copy of a check. A missed reference is no failure."""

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
    """Return the performance variables that are known before the job has run."""

    def dry() -> dict[str, Variable]:
        _quieten(test)
        internals.make_dry(test)
        with contextlib.suppress(Exception):
            test.performance()
        found = _variables(test, site)
        return {name: found[name] for name in found if name in _values(test)}

    return forked(dry)


def _quieten(test: Any) -> None:
    """Disable the hooks that only pass results on. They must not do so for each copy."""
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


class NeedsFreshStart(Exception):
    """The runs of a job cannot share a stage folder.

    What proves or measures a run is not in its own output, or a run has carried on from the first.
    """


@dataclass
class Judge:
    """Shows a check each run of one measurement, as if that run had been its whole job."""

    test: Any
    site: Site
    measurement: Measurement
    #: What the node kept of each run: see checks/src/launch.
    keep: Path
    #: The stage folder as it was before the job.
    unused_stage: Path
    is_fresh: bool
    #: Whether `measurements` found that the first run is sane and has a value for each variable.
    has_good_first_run: bool = False

    def measurements(self) -> list[Measurement]:
        """Return a measurement for the wall time, and one for each performance variable.

        The stage folder is left as the last run had it.
        """
        whole, readings = self.measurement, []
        runs = whole["warmups"] + whole["runs"]
        fastest = min(run["seconds"] for run in runs)
        if not self.is_fresh and folders.has_carried_on(runs[0]["seconds"], fastest):
            raise NeedsFreshStart
        for number, run in enumerate(runs, 1):
            self._code = run.pop("script_exit")
            if self.is_fresh:
                folders.move(self.keep / f"run-{number}", self.test.stagedir)
            else:
                self._show(f"run-{number}", "after")
            readings.append(reading := self._read())
            if reading.status != "ok":
                return [self._unmeasured(reading.status, self._why_insane(number, reading))]
            if number == 1:
                values = [each.value for each in reading.variables.values() if each.better]
                self.has_good_first_run = all(isinstance(v, float) and v > 0 for v in values)
        if (outside := self._written_outside(readings[-1])) and len(runs) > 1:
            return [self._unmeasured("skipped", self._why_outside(outside))]
        constant = set() if outside else self._constants(readings[-1], len(runs))
        variables = {name: each for r in readings for name, each in r.variables.items()}
        if constant and constant == variables.keys():
            return [self._unmeasured("skipped", f"{min(constant)}: {NOT_OF_THIS_JOB}")]
        judged: dict[str, Metric] = {}
        skipped = []
        for name, variable in variables.items():
            if name in constant:
                skipped.append(self._unmeasured("skipped", NOT_OF_THIS_JOB, name))
            elif variable.better:
                judged[name] = {"unit": variable.unit, "better": variable.better}
            else:
                skipped.append(self._unmeasured("skipped", self._why_unclear(name), name))
        for run, reading in zip(runs, readings, strict=True):
            run["metrics"] = {name: reading.value(name) for name in judged}
        return metrics.split(whole, judged) + skipped

    def _constants(self, last: Reading, runs: int) -> set[str]:
        """Return the variables that owe nothing to the job, by showing parts of its output."""
        stage, shares_files = self.test.stagedir, not self.is_fresh and runs > 1
        if not (last.variables or shares_files):
            return set()

        def same() -> set[str]:
            now = self._read()
            return {name for name in found if now.value(name) == last.value(name)}

        found = {name for name in last.variables if last.value(name) is not None}
        by_files = self._may_judge_files(last)
        folders.move(stage, self.keep / "last")
        folders.fill(stage, self.unused_stage)
        self._show()
        constant = same() if found else set()
        self._show(f"run-{runs}")
        by_run_alone = same() if shares_files and found else found
        # The files, and so whatever postrun_cmds make of them, are only the last run's.
        is_unproved = shares_files and by_files and self._read().status != "ok"
        folders.move(self.keep / "last", stage)
        if is_unproved:
            raise NeedsFreshStart
        if shares_files and found:
            self._show("before", "after")
            without_run = same()
            self._show(f"run-{runs}", "after")
            if ((found - by_run_alone) | without_run) - constant:
                raise NeedsFreshStart
        return constant

    def _is_of_this_job(self, path: Path) -> bool:
        return path.is_file() and path.stat().st_mtime > (self.keep / "begun").stat().st_mtime

    def _may_judge_files(self, reading: Reading) -> bool:
        """Say whether the job wrote stage files that the check or its postrun_cmds may read."""
        streams, stage = (self.test.job.stdout, self.test.job.stderr), Path(self.test.stagedir)
        if all(_ONLY_PRINTS.fullmatch(line) for line in self.test.postrun_cmds):
            paths = [Path(name) for name in reading.files if not name.endswith(".pyc")]
        else:
            paths = list(stage.rglob("*"))
        return any(self._is_of_this_job(path) for path in paths if path.name not in streams)

    def _written_outside(self, reading: Reading) -> Path | None:
        """Return a file outside the stage folder that the job wrote and the check reads."""
        usual = (Path(self.test.stagedir).resolve(), "/proc", "/sys")
        paths = (Path(name).resolve() for name in sorted(reading.files) if ".py" not in name[-4:])
        others = (path for path in paths if not any(path.is_relative_to(each) for each in usual))
        return next(filter(self._is_of_this_job, others), None)

    def _why_outside(self, path: Path) -> str:
        name = type(self.test).__name__
        return (
            f"It reads {path}, which is outside its stage folder, so its runs cannot be told "
            f"apart. Set runs = 1 and warmups = 0 under [reframe.check.{name}]."
        )

    def _show(self, *parts: str) -> None:
        for end, name in (("out", self.test.job.stdout), ("err", self.test.job.stderr)):
            text = b"".join((self.keep / f"{part}.{end}").read_bytes() for part in parts)
            Path(self.test.stagedir, name).write_bytes(text)

    def _read(self) -> Reading:
        return read(self.test, self.site, self._code, self.measurement["nodes"])

    def _why_insane(self, number: int, reading: Reading) -> str:
        if reading.status == "skipped":
            return reading.reason
        node = self.measurement["node"]
        return f"Run {number} on {node} failed the check's sanity: {reading.reason}"

    def _why_unclear(self, name: str) -> str:
        lines = asking_for_direction(type(self.test).__name__, [name])
        return f'Is more of it better? Put "higher", "lower" or "ignore" in the site file:\n{lines}'

    def _unmeasured(self, status: str, reason: str, variable: str = "") -> Measurement:
        part = self.measurement.copy()
        part.update({"status": status, "reason": reason, "warmups": [], "runs": []})
        if variable:
            part["benchmark"] += f".{variable}"
        return part
