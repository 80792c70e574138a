"""A campaign's claim on its nodes: a held job, which never runs, and whose start keeps moving.

It keeps other campaigns off the nodes, and tells `mitigauge restore` where the campaign's order
is. While its start keeps moving, the bundle's last resort leaves a test boot alone.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.jobs.options import node_names, options
from mitigauge.jobs.queue import Queue
from mitigauge.jobs.reservations import for_job, read_reservations
from mitigauge.node.slurm import names
from mitigauge.node.slurm.client import Slurm, SlurmRefused
from mitigauge.node.slurm.replies import Job
from mitigauge.settings.values import fold_nodes

#: Slurm takes 1,024 characters in a job's comment.
_LONGEST_NODELIST = 900


def jobs_on(slurm: Slurm, nodes: Sequence[str]) -> list[Job]:
    """Return every user's unfinished jobs of mitigauge that are about any of these nodes."""
    wanted = set(nodes)
    return [
        job
        for job in slurm.jobs().values()
        if names.campaign_name(job)
        and not (job.has_ended or job.state == "COMPLETING")
        and not wanted.isdisjoint(node_names(names.nodelist_of(job)))
    ]


def rival(queue: Queue, nodes: Sequence[str], older_than: float = math.inf) -> str | None:
    """Describe another campaign that has some of these nodes, if there is one."""
    for job in queue.retry(lambda: jobs_on(queue.slurm, nodes)):
        is_other = names.is_claim(job) and names.campaign_name(job) != queue.name
        if is_other and int(job.id) < older_than:
            shared = [node for node in node_names(names.nodelist_of(job)) if node in nodes]
            return (
                f"Another campaign has {fold_nodes(shared)}: job {job.id}, in {job.folder}. "
                "Let it finish, or end it with: mitigauge restore"
            )
    return None


def cancel_claim(queue: Queue) -> None:
    words = f"--name={names.claim_name(queue.name)}", f"--user={os.getuid()}"
    queue.retry(lambda: queue.slurm.call("scancel", *words))


def _nodelists(nodes: Sequence[str]) -> Iterator[str]:
    if len(folded := fold_nodes(nodes)) <= _LONGEST_NODELIST:
        yield folded
    else:
        yield from _nodelists(nodes[: len(nodes) // 2])
        yield from _nodelists(nodes[len(nodes) // 2 :])


class Claim:
    def __init__(
        self, queue: Queue, folder: Path, nodes: Sequence[str], warn: Callable[[str], None]
    ):
        """`folder` is the campaign's restore folder, which becomes the job's own."""
        self._queue, self._slurm, self._warn = queue, queue.slurm, warn
        self._folder, self._nodes = folder, nodes
        self._name = names.claim_name(queue.name)
        self._seconds = math.ceil(queue.site.limits.restore_minutes * 60)
        #: One job, unless the nodes' names are too long for one comment.
        self._jobs: dict[str, str | None] = dict.fromkeys(_nodelists(nodes))
        self._moved = time.monotonic()
        self._may_move, self._is_kept = True, False
        self._turn = threading.Lock()

    def make(self) -> None:
        """Claim the nodes, in place of the claim of an earlier session."""
        try:
            self._queue.retry(self._renew)
        except SlurmRefused as error:
            raise InputError(f"Slurm refuses a job, so no node was touched. {error}") from None
        # Of two campaigns that began at the same moment, the one with the older job goes on.
        first = min(int(job) for job in self._jobs.values() if job)
        if text := rival(self._queue, self._nodes, older_than=first):
            cancel_claim(self._queue)
            raise InputError(text)
        self._is_kept = True

    def renew(self) -> None:
        """Move the job's start, or replace a job that was cancelled. Call it every few seconds."""
        with self._turn:
            if self._is_kept:
                self._renew()

    def stop_renewing(self) -> None:
        with self._turn:
            self._is_kept = False

    def _renew(self) -> None:
        queued = [job.id for job in self._slurm.own_jobs(self._name).values() if not job.has_ended]
        is_whole = all(job in queued for job in self._jobs.values())
        if is_whole and time.monotonic() - self._moved < self._seconds / 5:
            return
        if not (is_whole and self._postponed()):
            # The old job goes first, to make room under MaxSubmitJobs.
            self._slurm.cancel(queued)
            for nodelist in self._jobs:
                self._jobs[nodelist] = self._submit(nodelist)
        self._moved = time.monotonic()

    def _submit(self, nodelist: str) -> str:
        own = [f"--job-name={self._name}", f"--comment={names.CLAIM_COMMENT}{nodelist}", "--hold"]
        own += [f"--begin=now+{self._seconds}", "--time=1", "--ntasks=1", "--output=/dev/null"]
        own += [f"--chdir={self._folder}", "--no-requeue", "--wrap=true"]
        site = self._queue.site
        try:
            return self._slurm.submit(*options(site), *own)
        except SlurmRefused:
            # A partition or QOS may take jobs only in a reservation. Elsewhere the claim stays
            # outside, since Slurm does not let anyone delete a reservation that has a job.
            known = read_reservations(self._slurm)
            if not (name := for_job(known, self._nodes, site.slurm.reservation)):
                raise
            return self._slurm.submit(*options(site), *own, f"--reservation={name}")

    def _postponed(self) -> bool:
        jobs = ",".join(filter(None, self._jobs.values()))
        try:
            if self._may_move:
                start = f"StartTime=now+{self._seconds}"
                self._slurm.call("scontrol", "update", f"JobId={jobs}", start)
        except SlurmRefused as error:
            self._may_move = False
            self._warn(
                f"Warning: the job {self._name} cannot be postponed, so it will be replaced again "
                f"and again instead. {error}"
            )
        return self._may_move
