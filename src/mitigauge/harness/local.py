"""ReFrame's local back end, changed for a machine that is both driver and node."""

import copy
import os
from collections.abc import Callable
from typing import Any


def adapt(job: Any, when_ended: Callable[[int], None]) -> None:
    submit = job.scheduler.submit

    def submit_and_sleep(job: Any) -> None:
        # The back end splits its script's path at spaces, so it gets one without.
        name = job.script_filename
        job._script_filename = f"/proc/self/cwd/{name}"
        try:
            submit(job)
        finally:
            job._script_filename = name
        # ReFrame would otherwise poll, and set other cases up, beside the benchmark.
        ended = os.waitid(os.P_PID, int(job.jobid), os.WEXITED | os.WNOWAIT)
        when_ended(ended.si_status if ended else 0)

    job._scheduler = copy.copy(job.scheduler)
    job.scheduler.submit = submit_and_sleep
