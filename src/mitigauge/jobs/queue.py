"""Submits a campaign's jobs and follows them. Slurm would wait for a lost node for ever."""

import contextlib
import math
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from mitigauge.jobs.options import access, health, node_names
from mitigauge.jobs.reservations import Reservation, for_job, read_reservations
from mitigauge.node.slurm.client import QueueFull, Slurm, SlurmError, SlurmRefused, SlurmSilent
from mitigauge.node.slurm.drains import is_lost
from mitigauge.node.slurm.replies import Job, Node
from mitigauge.settings.site import Site
from mitigauge.settings.values import fold_nodes

T = TypeVar("T")
POLL_SECONDS = 1.0
#: A node may read as down for a moment as it comes back, or after slurmctld has.
_LOST_SECONDS = 15
#: A job's end is awaited; a node's trouble takes minutes to count, so nodes are asked for less.
_HEALTH_SECONDS = 3
_MOVING = ("CONFIGURING", "RUNNING", "COMPLETING")


class Ending(NamedTuple):
    """This says how a job ended."""

    text: str
    #: Slurm's word for it, such as COMPLETED. It is empty if Slurm did not end the job.
    state: str = ""


class Queue:
    def __init__(self, site: Site, name: str, patience: float | None = None):
        """Allow slurmctld to be away for `patience` seconds, or else for the time of a boot."""
        self.site, self.name, self.slurm = site, name, Slurm(site.slurm.bin)
        self.patience = patience or site.limits.boot_minutes * 60
        #: The time that has been spent waiting for slurmctld.
        self.silent_seconds = 0.0
        self.endings: dict[str, Ending] = {}
        #: The reservation that each job was submitted in.
        self._reserved: dict[str, str | None] = {}
        self._since: dict[tuple[str, str], float] = {}
        #: When each node that is booting was first seen to be.
        self._booting: dict[str, float] = {}
        self._health_seen = -math.inf
        #: The jobs submitted here for each node that are not known to have ended.
        self._jobs_on: dict[str, list[str]] = {}

    def retry(self, call: Callable[[], T]) -> T:
        """Make a call, again and again while slurmctld does not answer."""
        limit = time.monotonic() + self.patience
        while True:
            began = time.monotonic()
            try:
                return call()
            except SlurmSilent as error:
                if time.monotonic() > limit:
                    raise SlurmSilent(f"{error}\n  See whether slurmctld is running.") from None
                time.sleep(POLL_SECONDS)
                self.silent_seconds += time.monotonic() - began

    def jobs(self) -> dict[str, Job]:
        return self.retry(lambda: self.slurm.own_jobs(self.name))

    def unfinished(self) -> list[str]:
        return [job.id for job in self.jobs().values() if not job.has_ended]

    def nodes(self, names: Sequence[str]) -> dict[str, Node]:
        return self.retry(lambda: self.slurm.nodes(names))

    def health(self) -> dict[str, Node]:
        """Ask Slurm once about the nodes, and note since when each has been booting."""
        nodes, now = health(self.slurm), time.monotonic()
        self._booting = {
            name: self._booting.get(name, now) for name, node in nodes.items() if node.is_booting
        }
        return nodes

    def unusable(self, names: Collection[str]) -> dict[str, Node]:
        """Wait for the nodes that are booting, and return those that are lost or too late."""
        while True:
            nodes = {name: n for name, n in self.retry(self.health).items() if name in names}
            failed = {name: n for name, n in nodes.items() if is_lost(n) or self._is_late(name)}
            if all(name in failed or not node.is_booting for name, node in nodes.items()):
                return failed
            time.sleep(POLL_SECONDS)

    def settled_nodes(self, names: Sequence[str]) -> dict[str, Node]:
        """Return the nodes, after waiting for them to register with a restarted slurmctld."""
        limit = time.monotonic() + self.site.limits.boot_minutes * 60
        while True:
            nodes = self.nodes(names)
            unheard = (n for n in nodes.values() if not (n.has_registered or is_lost(n)))
            if time.monotonic() > limit or all(n.has("POWERED_DOWN") for n in unheard):
                return nodes
            time.sleep(POLL_SECONDS)

    def cancel(self, jobs: Iterable[str]) -> None:
        jobs = list(jobs)
        self.retry(lambda: self.slurm.cancel(jobs))

    def reservations(self) -> dict[str, Reservation]:
        return self.retry(lambda: read_reservations(self.slurm))

    def has_ended(self, reservation: str | None) -> bool:
        """Say whether a reservation can no longer take jobs."""
        if reservation is None:
            return False
        found = self.reservations().get(reservation)
        return not (found and found.is_active)

    def submit(
        self,
        script: Path,
        nodes: Sequence[str],
        purpose: str,
        options: Sequence[str] = (),
        after: Sequence[str] = (),
        is_alone: bool = True,
    ) -> str:
        """Submit a script and return its job's id. A job that `is_alone` has its nodes whole.

        The job is put into the reservation that holds its nodes now, whatever `options` say.
        """
        comment = f"{purpose} #{secrets.token_hex(4)}"
        shape = [f"--nodelist={fold_nodes(nodes)}", f"--nodes={len(nodes)}"]
        shape += [f"--ntasks={len(nodes)}", "--ntasks-per-node=1", "--no-requeue"]
        if is_alone:
            shape.append("--exclusive")
        options = [each for each in options if not each.startswith("--reservation=")]
        known = self.reservations()
        if reservation := for_job(known, nodes, self.site.slurm.reservation):
            options.append(f"--reservation={reservation}")
        command = [f"--job-name={self.name}", f"--comment={comment}", *shape, *options]
        # A partition with OverSubscribe=FORCE overrides --exclusive; a dependency still holds.
        before = {*after, *(job for node in nodes for job in self._jobs_on.get(node, ()))}
        tried = False

        def send() -> str:
            nonlocal tried
            # An sbatch that timed out may still have been accepted.
            for job in self.slurm.own_jobs(self.name).values() if tried else ():
                if job.comment == comment:
                    return job.id
            tried = True
            live = sorted(before - self.endings.keys())
            wait = [f"--dependency=afterany:{':'.join(live)}"] if live else []
            return self.slurm.submit(*command, *wait, script.name, cwd=str(script.parent))

        number = self._submit_when_possible(send, nodes)
        self._reserved[number] = reservation
        for node in nodes:
            earlier = (job for job in self._jobs_on.get(node, ()) if job not in self.endings)
            self._jobs_on[node] = [*earlier, number]
        return number

    def _submit_when_possible(self, send: Callable[[], str], nodes: Sequence[str]) -> str:
        may_be_unregistered = True
        while True:
            try:
                number = self.retry(send)
            except QueueFull as error:
                self._await_room(error)
            except SlurmRefused as error:
                if not (may_be_unregistered and "Invalid feature" in str(error)):
                    raise
                may_be_unregistered = False
                self.settled_nodes(nodes)
            else:
                self._lasted("", "full", False)
                return number

    def _await_room(self, error: QueueFull) -> None:
        """Wait for a job to end, because Slurm limits this user's jobs, waiting ones included."""
        if live := set(self.unfinished()) - self.endings.keys():
            while not self.poll(live):
                time.sleep(POLL_SECONDS)
        elif self._lasted("", "full", True) > self.site.limits.queue_minutes * 60:
            raise QueueFull(
                f"{error}\n  A campaign needs room for two jobs under MaxSubmitJobs. Have the "
                f"limit raised, or wait for the other jobs of user {os.getuid()} to end."
            )
        else:
            time.sleep(POLL_SECONDS)

    def service_job(
        self,
        script: Path,
        nodes: Sequence[str],
        purpose: str,
        feature: str | None,
        after: Sequence[str] = (),
        is_alone: bool = True,
    ) -> str:
        """Submit a short job of mitigauge's own, outside ReFrame."""
        minutes = math.ceil(min(5, self.site.limits.job_minutes))
        options = access(self.site, feature, is_alone)
        options += [f"--time={minutes}", f"--output={script.stem}.log"]
        return self.submit(script, nodes, purpose, options, after, is_alone)

    def poll(self, wanted: Iterable[str]) -> set[str]:
        """Return the jobs that have ended, and cancel any that waits for what will not come."""
        jobs, wanted = self.jobs(), set(wanted)
        live = [jobs[each] for each in wanted if each in jobs and not jobs[each].has_ended]
        is_paused = any(job.state in ("SUSPENDED", "STOPPED") for job in live)
        if live and (is_paused or time.monotonic() - self._health_seen > _HEALTH_SECONDS):
            self._cancel_hopeless(live)
            self._health_seen = time.monotonic()
        # A cancelled job stays COMPLETING for as long as a dead node does not answer.
        ended = {
            each
            for each in wanted
            if each in self.endings or each not in jobs or jobs[each].has_ended
        }
        for each in ended:
            state = jobs[each].state if each in jobs else "gone"
            self.endings.setdefault(each, Ending(f"Slurm says that job {each} is {state}.", state))
        return ended

    def wait(self, jobs: Iterable[str]) -> None:
        left = set(jobs)
        while left := left - self.poll(left):
            time.sleep(POLL_SECONDS)

    def _cancel_hopeless(self, live: list[Job]) -> None:
        known = self.retry(self.health)
        is_moving, hopeless = any(job.state in _MOVING for job in live), {}
        used = {job.id: self._reserved.get(job.id, self.site.slurm.reservation) for job in live}
        over = {name for name in set(used.values()) if not is_moving and self.has_ended(name)}
        for job in (job for job in live if job.id not in self.endings):
            nodes = [known[name] for name in node_names(job.nodelist) if name in known]
            if used[job.id] in over:
                hopeless[job.id] = f"Reservation {used[job.id]} has ended."
            elif why := self._hopeless(job, nodes, is_moving):
                hopeless[job.id] = why
            elif job.reason == "BadConstraints" and not any(node.is_busy for node in nodes):
                self._release(job)
        self.give_up(hopeless)

    def give_up(self, reasons: dict[str, str]) -> None:
        """Cancel jobs, and note the reason for each as its ending."""
        self.cancel(reasons)
        self.endings |= {job: Ending(why) for job, why in reasons.items()}

    def _release(self, job: Job) -> None:
        """Change a job, to free it. Slurm holds for good one that needs a busy node's reboot."""
        # If this is refused, the job is given up after a while, and submitted anew.
        with contextlib.suppress(SlurmError):
            self.slurm.call("scontrol", "update", f"JobId={job.id}", f"Comment={job.comment}")

    def _hopeless(self, job: Job, nodes: list[Node], is_moving: bool) -> str | None:
        limits = self.site.limits
        if job.state in ("SUSPENDED", "STOPPED"):
            return f"Job {job.id} was {job.state}, and that time would be in its timings."
        # A drained node still finishes the job that it has. One that has crashed does not, and
        # Slurm 23.02 or later only drains it if it comes back with another feature.
        is_running = job.state in _MOVING
        lost = [n for n in nodes if is_lost(n) and (not is_running or n.has("DOWN", "INVALID_REG"))]
        if self._lasted(job.id, "lost", bool(lost)) > _LOST_SECONDS:
            return "; ".join(f"{node.name} is {node.condition}" for node in lost) + "."
        late = [node.name for node in nodes if self._is_late(node.name)]
        is_changing = job.state in ("CONFIGURING", "COMPLETING")
        if late or self._lasted(job.id, job.state, is_changing) > limits.boot_minutes * 60:
            late = late or [n.name for n in nodes if n.is_booting] or [n.name for n in nodes]
            return (
                f"{fold_nodes(late)} did not come back in {limits.boot_minutes:g} minutes "
                "(limits.boot_minutes). Look at the console."
            )
        is_stalled = job.state not in _MOVING and (job.state != "PENDING" or not is_moving)
        if self._lasted(job.id, "queue", is_stalled) > limits.queue_minutes * 60:
            return (
                f"The job did not start in {limits.queue_minutes:g} minutes "
                f"(limits.queue_minutes). Slurm has it as {job.state} ({job.reason})."
            )
        is_stuck = job.reason == "BadConstraints" and not any(node.is_busy for node in nodes)
        is_held = job.state.endswith("_HOLD") or job.reason == "JobHeldAdmin"
        if is_held or self._lasted(job.id, "held", is_stuck) > _LOST_SECONDS:
            return f"Slurm holds the job ({job.reason})."
        return None

    def _is_late(self, node: str) -> bool:
        since = self._booting.get(node, math.inf)
        return time.monotonic() - since > self.site.limits.boot_minutes * 60

    def _lasted(self, subject: str, what: str, holds: bool) -> float:
        """Return for how many seconds something has been true of a job without a break."""
        if not holds:
            self._since.pop((subject, what), None)
            return 0
        return time.monotonic() - self._since.setdefault((subject, what), time.monotonic())
