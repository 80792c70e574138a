"""The mixin by which any ReFrame check joins a campaign."""

import shutil
from pathlib import Path

import reframe.utility.sanity as sn
from reframe.core.builtins import run_after
from reframe.core.exceptions import SanityError
from reframe.utility.osext import change_dir

from mitigauge.harness import internals
from mitigauge.harness.case import Case
from mitigauge.node.job.measuring import settle
from mitigauge.node.schema import Measurement, Values
from mitigauge.paths import DATA


class Measured(Case):
    """Times the check's executable on each node. Its own sanity function proves every run."""

    sources = str(DATA / "checks/src/command")
    program = "command_runs.py"
    # Runs share the check's stage folder, so nodes take turns.
    placement = "turns"
    is_proved_by_sanity = True

    def inputs_of_case(self) -> Values:
        return {
            "command": ["bash", "-c", " ".join([self.executable, *self.executable_opts])],
            "ranks": self.num_tasks,
            "directory": self.stagedir,
            "keep_output": self.stagedir,
        }

    @run_after("run")  # type: ignore[untyped-decorator]
    def prove_runs(self) -> None:
        if self.is_dry_run():
            return
        record = self.job.case.record()
        if record["measurements"]:
            for measurement in record["measurements"]:
                self._prove(measurement)
            settle(record)
            self.job.case.release(record)
        self.require_good_record()

    def _prove(self, measurement: Measurement) -> None:
        for number, run in enumerate(measurement["warmups"] + measurement["runs"], 1):
            stem = run.pop("output")
            for stream, name in (("out", self.job.stdout), ("err", self.job.stderr)):
                shutil.copyfile(f"{stem}.{stream}", Path(self.stagedir, name))
            if why := self._insanity():
                reason = f"Run {number} on {measurement['node']} failed the check's sanity: {why}"
                measurement.update(
                    {"status": "failed", "reason": reason, "warmups": [], "runs": []}
                )
                return

    def _insanity(self) -> str | None:
        try:
            with change_dir(self.stagedir):
                return None if sn.evaluate(internals.sanity_of(self)) else "it gave False"
        except (SanityError, AttributeError) as error:
            return str(error)
