"""Runs the jobs of one attempt at a boot: those of every kind of check, for both commands."""

import os
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from mitigauge.campaign.launch import unfit_nodes
from mitigauge.campaign.session import queue_of
from mitigauge.campaign.step import BootStep
from mitigauge.errors import MitigaugeError
from mitigauge.harness.job import CaseJob
from mitigauge.jobs.queue import POLL_SECONDS, Ending
from mitigauge.jobs.states import boot_in_waves, read_states
from mitigauge.jobs.workspace import Workspace
from mitigauge.store.folder import Folder
from mitigauge.switch.methods import switch_of


class Submission(NamedTuple):
    """A script that is ready to run."""

    script: Path
    #: For sbatch. They win over those in the script.
    options: list[str]
    #: The file for the standard output, where there is no Slurm.
    output: Path


class JobRequest(ABC):
    """Asks for one job. A kind of check says here how its job is written and how it is read."""

    #: What the job is to measure.
    step: BootStep
    #: It exists once `start` has been called.
    job: CaseJob
    #: Whether the job must not run beside another that takes turns, even on other nodes.
    takes_turns = False
    #: Neighbours with the same value may be in the queue together. The next batch waits for them.
    batch = ""

    @abstractmethod
    def start(self) -> Submission | None:
        """Write the job's files. Return None if a record already says why it cannot run."""

    @abstractmethod
    def refused(self, submission: Submission, error: MitigaugeError) -> None:
        """Take note that the job could not be submitted."""

    @abstractmethod
    def finish(self) -> bool:
        """Add the ended job's record to the campaign. Return False to have the job run again."""


class Dispatcher:
    """Brings the nodes up, submits jobs in order, waits for them and collects their records."""

    def __init__(self, folder: Folder):
        self._folder, self._queue = folder, queue_of(folder)
        self._waiting: list[JobRequest] = []
        #: By Slurm's id. A job without a request only boots its nodes.
        self._live: dict[str, JobRequest | None] = {}

    def run(self, requests: Sequence[JobRequest]) -> Iterator[list[JobRequest]]:
        """Run one attempt's jobs, and yield the requests that have ended since the last yield.

        It yields after every look at Slurm. With no Slurm it yields after every job, and sleeps
        while one runs. A request whose node is lost or wrongly booted is dropped, since its job
        would reboot the node again; campaign/recovery.py decides what is tried next.
        """
        self._waiting, self._live = list(requests), {}
        earlier = {record.id for record in self._folder.records()}
        # The caller has just looked at the nodes, so the first jobs need no second look.
        are_up, may_have_changed = False, False
        while self._waiting or self._live:
            if may_have_changed and self._ready():
                unfit = unfit_nodes(self._folder, self._queue, earlier)
                self._waiting = [r for r in self._waiting if unfit.isdisjoint(r.step.nodes)]
            may_have_changed = True
            if self._waiting and not (are_up or self._live):
                cold = self._cold_nodes()
                are_up = not cold
                if cold and self._boot_first(cold):
                    are_up = True
                    continue
            for request in self._ready():
                if request in self._waiting and not self._submit(request):
                    yield self._finish([request])
            if self._live:
                yield self._finish(self._poll())

    def cancel(self, requests: Collection[JobRequest]) -> None:
        """Cancel these requests' jobs, and never start those that still wait."""
        self._waiting = [each for each in self._waiting if each not in requests]
        numbers = [number for number, each in self._live.items() if each in requests]
        if numbers:
            self._queue.cancel(numbers)
        for number in numbers:
            del self._live[number]

    def _ready(self) -> list[JobRequest]:
        """Return the requests that may be submitted now. Each node gets its jobs in order."""
        live = [each for each in self._live.values() if each]
        if not self._waiting or len(live) < len(self._live):
            return []
        batch = (live or self._waiting)[0].batch
        is_turn_taken = any(each.takes_turns for each in live)
        ready, held_up = [], set[str]()
        for request in takewhile(lambda each: each.batch == batch, self._waiting):
            nodes = request.step.nodes
            if (request.takes_turns and is_turn_taken) or not held_up.isdisjoint(nodes):
                held_up.update(nodes)
            else:
                ready.append(request)
                is_turn_taken |= request.takes_turns
        return ready

    @property
    def _feature(self) -> str | None:
        """What a job asks Slurm for to have its nodes booted, if it is Slurm that boots them."""
        return switch_of(self._folder.site).constraint(self._waiting[0].step.feature)

    def _cold_nodes(self) -> list[str]:
        """Return the waiting requests' nodes that Slurm has yet to reboot."""
        if not (feature := self._feature):
            return []
        names = dict.fromkeys(node for each in self._waiting for node in each.step.nodes)
        nodes = self._queue.nodes(list(names))
        return [name for name, node in nodes.items() if feature not in node.active]

    def _boot_first(self, cold: list[str]) -> bool:
        """Boot nodes before any job measures. Return False if the first jobs can boot them.

        They cannot if they would reboot more nodes at once than the site allows, or leave some
        to reboot later, one after another.
        """
        feature, space = self._feature, Workspace(self._folder.site, self._folder.work)
        assert feature
        if waves := boot_in_waves(self._queue, space, cold, feature):
            self._live = dict.fromkeys(waves)
            return True
        first = {node for each in self._ready() for node in each.step.nodes}
        if len(cold) == 1 or first.issuperset(cold):
            return False
        read_states(self._queue, space, cold, feature)
        return True

    def _submit(self, request: JobRequest) -> bool:
        """Start a request's job. Return True if it is in Slurm's queue, and False if it is over."""
        self._waiting.remove(request)
        if not (submission := request.start()):
            return False
        job = request.job
        job.submitted_at = time.time()
        if self._folder.site.is_local:
            job.exit_code = _run_here(submission, job.log)
            job.ending = Ending(f"The job exited with {job.exit_code}.")
            return False
        try:
            job.number = self._queue.submit(
                submission.script, job.step.nodes, job.purpose, submission.options
            )
        except MitigaugeError as error:
            job.ending = Ending(str(error))
            request.refused(submission, error)
            return False
        self._live[job.number] = request
        return True

    def _poll(self) -> list[JobRequest]:
        """Look at Slurm once, and return the requests whose jobs have ended."""
        numbers, ended = self._queue.poll(self._live), []
        if not numbers:
            time.sleep(POLL_SECONDS / 2)
        for number in [number for number in self._live if number in numbers]:
            if request := self._live.pop(number):
                request.job.ending = self._queue.endings[number]
                ended.append(request)
        return ended

    def _finish(self, ended: list[JobRequest]) -> list[JobRequest]:
        """Collect records, and return the requests that are over. The others go first again."""
        again = [request for request in ended if not request.finish()]
        self._waiting[:0] = again
        return [request for request in ended if request not in again]


def command_for(script: Path) -> list[str]:
    """Return the command that runs a script by its #! line. Its folder may forbid programs."""
    with script.open() as file:
        return [*file.readline().removeprefix("#!").split(), str(script)]


def _run_here(submission: Submission, log: Path) -> int:
    """Run a job on this machine, sleep until it ends, and return its exit code."""
    # The two may be one file, so both append.
    for path in (submission.output, log):
        path.write_bytes(b"")
    with submission.output.open("ab") as output, log.open("ab") as errors:
        child = subprocess.Popen(
            command_for(submission.script),
            cwd=submission.script.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )
    try:
        return child.wait()
    finally:
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGTERM)
            child.wait()
