"""Proves each run by the check's own sanity function, and reads its performance variables."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mitigauge.campaign.launch import asking_for_direction
from mitigauge.harness.suite.reading import Reading, read
from mitigauge.node.job import folders, metrics
from mitigauge.node.schema import Measurement, Metric
from mitigauge.settings.schema import Site

NOT_OF_THIS_JOB = (
    "It has the same value before the job has run, so it cannot show what a configuration costs. "
    "A fixture or dependency runs only once, in production."
)
_ONLY_PRINTS = re.compile(r"\s*(echo|printf)\b[^`<|;&(\n]*")


class NeedsFreshStart(Exception):
    """What proves or measures a run is not in its own output, so runs cannot be told apart.

    Or a run has carried on from the files of the first.
    """


@dataclass
class Proof:
    test: Any
    site: Site
    measurement: Measurement
    #: What the node kept of each run: see checks/src/launch.
    keep: Path
    #: The stage folder as it was before the job.
    unused_stage: Path
    is_fresh: bool

    def measurements(self) -> list[Measurement]:
        """The wall time's, and each variable's. The stage folder is left as the last run had it."""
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
        """The variables that owe nothing to the job. It learns by showing parts of the output."""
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
        """Whether the job wrote files in the stage folder that the check or postrun_cmds read."""
        streams, stage = (self.test.job.stdout, self.test.job.stderr), Path(self.test.stagedir)
        if all(_ONLY_PRINTS.fullmatch(line) for line in self.test.postrun_cmds):
            paths = [Path(name) for name in reading.files if not name.endswith(".pyc")]
        else:
            paths = list(stage.rglob("*"))
        return any(self._is_of_this_job(path) for path in paths if path.name not in streams)

    def _written_outside(self, reading: Reading) -> Path | None:
        """A file that the check reads and each run overwrites, wherever the stage folder is."""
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
        part["benchmark"] += f".{variable}" * bool(variable)
        return part
