"""ReFrame's Slurm back end, changed where booting needs it.

ReFrame submits check by check, and Slurm would reboot for every job. Here a pass's jobs are kept
until the first poll, then submitted configuration by configuration, each waiting for the one
before. Dependencies hold under any priority plugin, where --nice does not.
"""

import itertools
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from reframe.core.backends import register_scheduler
from reframe.core.exceptions import JobError
from reframe.core.schedulers import Job
from reframe.core.schedulers.slurm import SlurmJobScheduler

from mitigauge.cluster.queue import POLL_SECONDS
from mitigauge.cluster.survey import boot_in_waves
from mitigauge.cluster.tenancy import queue_of
from mitigauge.cluster.workspace import Workspace
from mitigauge.errors import MitigaugeError
from mitigauge.harness import internals
from mitigauge.harness.assignment import assignment

NAME = "mitigauge-slurm"
#: How long a poll may hold ReFrame, whose own loop is costly, while no job ends.
_HOLD_SECONDS = 5


@dataclass
class Ticket:
    """What a job is for, and how it ended."""

    label: str
    feature: str | None
    purpose: str
    nodes: list[str]
    takes_turns: bool
    ending: str | None = None


class _Dispatch:
    def __init__(self) -> None:
        folder = assignment().folder
        self.queue, self._space = queue_of(folder), Workspace(folder.site, folder.work)
        self._labels = [side.label for side in folder.plan.configurations]
        self.waiting: list[Any] = []
        self._live: dict[str, Any] = {}

    def advance(self, asked: tuple[Any, ...]) -> None:
        jobs, self.waiting = self.waiting, []
        jobs.sort(key=lambda job: self._labels.index(job.ticket.label))
        after = list(self._live)
        for _, batch in itertools.groupby(jobs, lambda job: job.ticket.label):
            after = self._submit(list(batch), after) or after
        # ReFrame asks partition by partition, and one look at Slurm answers for all.
        if next(filter(None, self._live.values()), None) in asked:
            limit = time.monotonic() + _HOLD_SECONDS
            while not self._collect() and time.monotonic() < limit:
                time.sleep(POLL_SECONDS / 2)

    def _collect(self) -> bool:
        ended = self.queue.poll(self._live)
        for number in ended:
            if job := self._live.pop(number):
                job.ticket.ending = self.queue.endings[number]
        return bool(ended)

    def _submit(self, batch: list[Any], after: list[str]) -> list[str]:
        if feature := batch[0].ticket.feature:
            nodes = self.queue.nodes([node for job in batch for node in job.ticket.nodes])
            cold = [name for name, node in nodes.items() if after or feature not in node.active]
            waves = boot_in_waves(self.queue, self._space, cold, feature, after)
            self._live |= dict.fromkeys(waves)
            after = waves or after
        numbers, last_turn = [], list[str]()
        for job in batch:
            ticket, script = job.ticket, Path(job.workdir, job.script_filename)
            try:
                number = self.queue.submit(
                    script,
                    ticket.nodes,
                    ticket.purpose,
                    after=after + last_turn * ticket.takes_turns,
                )
            except MitigaugeError as error:
                ticket.ending = str(error)
                continue
            internals.mark_submitted(job, number)
            self._live[job.jobid] = job
            numbers.append(job.jobid)
            if ticket.takes_turns:
                last_turn = [job.jobid]
        # If Slurm drops these jobs early, the next must still wait for those before.
        return numbers + after if numbers else []


@cache
def _dispatch() -> _Dispatch:
    return _Dispatch()


@register_scheduler(NAME)
class BootOrderScheduler(SlurmJobScheduler):  # type: ignore[misc]
    def make_job(self, *arguments: Any, **options: Any) -> Any:
        job = Job(*arguments, **options)
        job.is_array, job.ticket = False, None
        return job

    def submit(self, job: Any) -> None:
        if job.ticket is None:
            raise JobError("a check needs mitigauge.harness.Measured to run on these partitions")
        internals.mark_submitted(job, "none")
        _dispatch().waiting.append(job)

    def poll(self, *jobs: Any) -> None:
        if any(jobs):
            try:
                _dispatch().advance(jobs)
            except MitigaugeError as error:
                for job in jobs:
                    job.ticket.ending = job.ticket.ending or str(error)

    def finished(self, job: Any) -> bool:
        return job.ticket.ending is not None

    def wait(self, job: Any) -> None:
        while not self.finished(job):
            time.sleep(POLL_SECONDS)
            self.poll(job)

    def cancel(self, job: Any) -> None:
        if not self.finished(job):
            _dispatch().queue.cancel({job.jobid} - {"none"})
            job.ticket.ending = "The job was cancelled."
