"""The mixin by which any ReFrame check joins a campaign."""

import shutil
from pathlib import Path

import reframe.utility.sanity as sn
from reframe.core.builtins import run_after
from reframe.core.exceptions import SanityError
from reframe.utility.osext import change_dir

from mitigauge.harness import internals
from mitigauge.harness.case import Case
from mitigauge.harness.spec import Json
from mitigauge.node.files import write_json
from mitigauge.node.job.measuring import settle
from mitigauge.node.schema import Measurement
from mitigauge.paths import DATA


class Measured(Case):
    """Times the check's executable on each node. Its own sanity function proves every run."""

    sources = str(DATA / "checks/src/command")
    program = "command_runs.py"
    # Runs share the check's stage folder, so nodes take turns.
    placement = "turns"

    def amend_job(self, job: Json) -> None:
        # The record stays in the stage folder until the sanity function has seen every run.
        job["record"] = str(self._held())
        for order in job["benchmarks"]:
            order["inputs"] = {
                "command": ["bash", "-c", " ".join([self.executable, *self.executable_opts])],
                "ranks": self.num_tasks,
                "directory": self.stagedir,
                "keep_output": self.stagedir,
            }

    @run_after("run")  # type: ignore[untyped-decorator]
    def prove_runs(self) -> None:
        if self.is_dry_run():
            return
        record = self.read_record(self._held())
        if self._held().exists():
            for measurement in record["measurements"]:
                self._prove(measurement)
            settle(record)
            write_json(str(self.spec().path), record)
        self.insist_on(record)

    def _held(self) -> Path:
        return Path(self.stagedir, "mitigauge-record.json")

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
