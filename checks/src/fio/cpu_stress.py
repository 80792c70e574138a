"""stress-ng on every core, for as long as the task lasts."""

import subprocess
import time

from mitigauge.node.job.workload import Task, WorkFailed
from mitigauge.node.process_table import read_table

START_SECONDS = 60


class Stress:
    def __init__(self, task: Task):
        program, self._count = task.require("stress-ng"), len(task.cores)
        task.identify(stress_workers=self._count)
        # One method, because the default cycles through dozens and no two runs would be alike.
        self._process = task.start(
            [program, "--cpu", str(self._count), "--cpu-method", "matrixprod", "--timeout", "1d"],
            cwd=task.scratch,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            if self._workers() >= self._count:
                break
            time.sleep(0.02)
        self.check()

    def check(self) -> None:
        working = self._workers()
        if working < self._count:
            raise WorkFailed(
                f"The CPU was not under stress: {working} of stress-ng's {self._count} workers "
                f"were running. Try `stress-ng --cpu {self._count} --timeout 5` on the node."
            )

    def _workers(self) -> int:
        """Those in its process group that want the CPU now, and have had some."""
        return sum(
            process.group == self._process.pid != pid and process.is_running and process.seconds > 0
            for pid, process in read_table().items()
        )
