"""Keeps a campaign's restore job in the queue, with a start that lies `restore_minutes` ahead.

If mitigauge dies, the job runs. Until then it is the campaign's sign of life: it keeps other
campaigns off the nodes, and keeps the nodes' own last resort from acting.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from mitigauge.errors import InputError
from mitigauge.jobs.options import node_names
from mitigauge.jobs.queue import Queue
from mitigauge.node.restore.jobs import submit_restore_job
from mitigauge.node.restore.order import Order, RestoreFolder
from mitigauge.node.slurm import names
from mitigauge.node.slurm.client import Slurm, SlurmRefused, SlurmSilent
from mitigauge.node.slurm.replies import Job
from mitigauge.settings.values import fold_nodes
from mitigauge.switch.remote.watchdog import Watchdog

#: Slurm takes 1,024 characters in a job's comment.
_LONGEST_NODELIST = 900


def jobs_on(slurm: Slurm, nodes: Sequence[str]) -> list[Job]:
    """Every user's unfinished jobs of mitigauge that are about any of these nodes."""
    wanted = set(nodes)
    return [
        job
        for job in slurm.jobs().values()
        if names.campaign_name(job)
        and not (job.has_ended or job.state == "COMPLETING")
        and not wanted.isdisjoint(node_names(names.nodelist_of(job)))
    ]


def rival(queue: Queue, nodes: Sequence[str], older_than: float = math.inf) -> str | None:
    """What to say of another campaign that has some of these nodes, if there is one."""
    for job in queue.retry(lambda: jobs_on(queue.slurm, nodes)):
        if names.campaign_name(job) != queue.name and int(job.id) < older_than:
            shared = [node for node in node_names(names.nodelist_of(job)) if node in nodes]
            return (
                f"Another campaign has {fold_nodes(shared)}: job {job.id}, in {job.folder}. "
                "Let it finish, or end it with: mitigauge restore"
            )
    return None


def _nodelists(nodes: Sequence[str]) -> Iterator[str]:
    if len(folded := fold_nodes(nodes)) <= _LONGEST_NODELIST:
        yield folded
    else:
        yield from _nodelists(nodes[: len(nodes) // 2])
        yield from _nodelists(nodes[len(nodes) // 2 :])


class RestoreJob:
    def __init__(
        self,
        queue: Queue,
        folder: RestoreFolder,
        order: Order,
        nodes: Sequence[str],
        warn: Callable[[str], None],
    ):
        self._queue, self._slurm, self._warn = queue, queue.slurm, warn
        self.folder, self.order, self._nodes = folder, order, nodes
        self._name = names.restore_name(queue.name)
        #: One job, unless the nodes' names are too long for one comment.
        self._jobs: dict[str, str | None] = dict.fromkeys(_nodelists(nodes))
        self._moved = time.monotonic()
        self._may_move, self._is_kept = True, False
        self._turn = threading.Lock()
        #: Stands in for the job where the boots are set from the login node.
        self.watchdog: Watchdog | None = None

    def start(self) -> None:
        """Takes over from the restore job of an earlier session."""
        self._queue.retry(self._cancel_all)
        self.folder.open(self.order)
        try:
            self._queue.retry(self._renew)
        except SlurmSilent:
            raise
        except SlurmRefused as error:
            raise InputError(
                f"Slurm refuses the restore job, so no node was touched. {error}"
            ) from None
        # Of two campaigns that began at the same moment, the one with the older job goes on.
        first = min(int(job) for job in self._jobs.values() if job)
        if text := rival(self._queue, self._nodes, older_than=first):
            self.cancel()
            raise InputError(text)
        self._is_kept = True

    def update(self, order: Order) -> None:
        self.order = order
        self.folder.update(order)

    def postpone(self) -> None:
        """To be called every few seconds. It also replaces a job that was cancelled or has run."""
        with self._turn:
            if self._is_kept:
                self._renew()

    def let_run(self) -> None:
        """For when mitigauge cannot finish the restoring itself."""
        self._is_kept = False
        self.folder.set_due(0)
        if self.watchdog:
            self.watchdog.let_run()
        self._move("now")

    def cancel(self) -> None:
        with self._turn:
            self._is_kept = False
            # While Slurm does not answer, the watchdog stays, as the job does.
            self._cancel_all()
            if self.watchdog:
                self.watchdog.cancel()

    def _cancel_all(self) -> None:
        self._slurm.call("scancel", f"--name={self._name}", f"--user={os.getuid()}")

    def _renew(self) -> None:
        seconds = self.order.restore_seconds
        if self.folder.seconds_until_due() is None:
            # A `mitigauge restore` that began before this campaign was resumed has closed it.
            self.folder.open(self.order)
        queued = self._slurm.own_jobs(self._name).values()
        # A job whose reservation has ended would never start.
        waiting = {j.id for j in queued if j.state == "PENDING" and "Reservation" not in j.reason}
        missing = [nodelist for nodelist, job in self._jobs.items() if job not in waiting]
        if not missing and time.monotonic() - self._moved < seconds / 5:
            return
        self.folder.set_due(seconds)
        self._moved = time.monotonic()
        if missing or not self._postponed(seconds):
            # Cancelled first, to make room under MaxSubmitJobs.
            self._slurm.cancel(job.id for job in queued if not job.has_ended)
            for nodelist in self._jobs:
                self._jobs[nodelist] = submit_restore_job(
                    self._slurm, self.order, self.folder.path, nodelist, seconds
                )

    def _postponed(self, seconds: float) -> bool:
        try:
            if self._may_move:
                self._move(f"now+{math.ceil(seconds)}")
        except SlurmSilent:
            raise
        except SlurmRefused as error:
            self._may_move = False
            self._warn(
                f"Warning: the restore job cannot be postponed, so it will be replaced again and "
                f"again instead. {error}"
            )
        return self._may_move

    def _move(self, when: str) -> None:
        jobs = ",".join(filter(None, self._jobs.values()))
        self._slurm.call("scontrol", "update", f"JobId={jobs}", f"StartTime={when}")
