"""The restore job: runs the restore loop for a campaign whose mitigauge has died."""

import functools
import os
import time
from typing import List

from mitigauge.node.restore import production
from mitigauge.node.restore.jobs import submit_restore_job
from mitigauge.node.restore.loop import FAILED, Here, RestoreLoop
from mitigauge.node.restore.order import Order, RestoreFolder
from mitigauge.node.slurm.client import Slurm
from mitigauge.node.slurm_programs import slurm_program
from mitigauge.node.state.live import read_state

#: A living mitigauge sees in this time that the job has started, and moves the due time on.
_ANSWER_SECONDS = 6
#: For this job to end and its Epilog to run, before Slurm looks at the next attempt.
_LEAVING_SECONDS = 20
_MOST_ATTEMPTS = 4


def _slurm(order: Order) -> Slurm:
    return Slurm(os.path.dirname(slurm_program("scontrol", order.slurm_bin)))


def main(arguments: List[str]) -> int:
    folder, nodelist, attempt = RestoreFolder(arguments[0]), arguments[1], int(arguments[2])
    if attempt == 1:
        time.sleep(_ANSWER_SECONDS)
    order = folder.order()
    if order is None or (folder.seconds_until_due() or 0) > order.restore_seconds / 2:
        return 0
    folder.stop_campaign()
    slurm, touched = _slurm(order), set(order.touched)
    names = [name for name in slurm.hostnames(nodelist) if name in touched]
    faults = functools.partial(production.faults, order)
    loop = RestoreLoop(slurm, order, folder.path, names, faults, folder.drains())
    has_ended = loop.run(Here(os.environ["SLURMD_NODENAME"], read_state(), attempt > 1))
    for name, status in loop.statuses.items():
        print(ascii(f"{name}: {status.kind}. {status.why}")[1:-1], flush=True)
    if not has_ended and attempt < _MOST_ATTEMPTS:
        submit_restore_job(slurm, order, folder.path, nodelist, _LEAVING_SECONDS, attempt + 1)
    is_done = has_ended and all(status.kind != FAILED for status in loop.statuses.values())
    if is_done and touched <= set(names):
        folder.close()
    return int(has_ended and not is_done)


def cancel_waiting(path: str) -> None:
    """For a job of the campaign that finds the restore job due."""
    order = RestoreFolder(path).order()
    if order:
        slurm = _slurm(order)
        jobs = slurm.own_jobs(*order.job_names).values()
        slurm.cancel(job.id for job in jobs if job.state == "PENDING")
