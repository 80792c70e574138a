"""The restore loop: compares each node with production, and acts until they agree or time is up.

Each pass starts from what Slurm says now, and every command can be given twice. So the loop may
start at any moment, beside another one, and may be killed at any moment.
"""

import collections
import contextlib
import math
import time
from typing import Callable, Counter, Dict, List, NamedTuple, Optional, Sequence, Set, Tuple

from mitigauge.errors import MitigaugeError
from mitigauge.node.restore.jobs import StateJobs
from mitigauge.node.restore.order import Order
from mitigauge.node.schema import State
from mitigauge.node.slurm import drains, reboot
from mitigauge.node.slurm.client import Slurm, SlurmRefused, SlurmSilent
from mitigauge.node.slurm.drains import Drain, ForeignDrains
from mitigauge.node.slurm.reboot import Command
from mitigauge.node.slurm.replies import Node

_POLL_SECONDS = 1.0
MOST_TRIES = 3

#: A job found the node in production, and it is in service.
VERIFIED = "verified"
#: Slurm has the node in production, but no job can verify that under someone else's drain.
DRAINED_BY_OTHERS = "drained by others"
#: The loop is still at work on the node.
WAITING = "waiting"
#: The loop can do no more.
FAILED = "failed"


class Status(NamedTuple):
    kind: str
    why: str = ""
    #: What an administrator must run, because this user may not.
    commands: Sequence[Command] = ()
    #: Whether the node may be in a test boot or a wrong state. If not, it only lacks the proof.
    may_be_weakened: bool = True
    is_in_service: bool = True


class Here(NamedTuple):
    """The node on which a restore job runs the loop."""

    name: str
    state: State
    #: Whether an earlier attempt of the job has had it rebooted.
    is_rebooted: bool


class RestoreLoop:
    def __init__(
        self,
        slurm: Slurm,
        order: Order,
        folder: str,
        names: Sequence[str],
        faults: Callable[[str, State], List[str]],
        known_drains: Dict[str, Drain],
    ):
        """`faults` says how a node's state differs from its production."""
        self._slurm, self._order, self._faults_of = slurm, order, faults
        self._jobs, self._drains = StateJobs(slurm, order, folder), ForeignDrains(known_drains)
        self.statuses = dict.fromkeys(names, Status(WAITING, "It has not been looked at yet."))
        self._touched = set(order.touched)
        self._nodes: Dict[str, Node] = {}
        #: Of the nodes whose present boot has been read. Empty means production.
        self._faults: Dict[str, List[str]] = {}
        self._reboots: Counter[str] = collections.Counter()
        #: What each node was last waiting for, in which boot, and since when.
        self._waits: Dict[str, Tuple[Tuple[str, int], float]] = {}
        #: Slurm's words when it refused to change a node for this user, and to take a job.
        self._refusal = self._job_refusal = ""
        self._to_run: Dict[str, List[Command]] = {}
        self._to_read: List[str] = []
        self._free_reboots = 0

    def run(self, here: Optional[Here] = None) -> bool:
        """False if the loop has stopped so that the node which it runs on can reboot."""
        if here and here.name not in self.statuses:
            here = None
        if here and here.is_rebooted:
            self._reboots[here.name] = 1
        waves = math.ceil(len(self.statuses) / (self._order.max_reboots or math.inf))
        answered = time.monotonic()
        end = answered + (MOST_TRIES + 1 + waves) * self._order.boot_seconds
        try:
            while time.monotonic() < min(end, answered + self._order.boot_seconds):
                try:
                    self._look()
                    if here:
                        self._faults[here.name] = self._faults_of(here.name, here.state)
                    self._decide()
                    must_leave = here and self._must_leave(here.name)
                    self._run_commands()
                    if must_leave:
                        return False
                    self._read_states()
                    answered = time.monotonic()
                    if all(status.kind != WAITING for status in self.statuses.values()):
                        break
                except SlurmSilent as error:
                    self._fail_all(f"Slurm does not answer: {error}", WAITING)
                time.sleep(_POLL_SECONDS * (1 + len(self.statuses) / 1000))
        except (MitigaugeError, OSError) as error:
            self._fail_all(str(error), FAILED)
        self._finish()
        return True

    def _look(self) -> None:
        jobs = self._slurm.own_jobs(self._jobs.name, *self._order.job_names)
        # A job of the campaign would take a node into a test boot again.
        self._slurm.cancel(
            job.id
            for job in jobs.values()
            if job.name != self._jobs.name and not (job.has_ended or job.state == "COMPLETING")
        )
        self._nodes = self._slurm.nodes(list(self.statuses))
        self._drains.note(self._nodes.values())
        for name, state in self._jobs.collect(jobs, self._nodes).items():
            self._faults[name] = self._faults_of(name, state)
        for name, node in self._nodes.items():
            if node.is_in_test_boot or drains.is_own(node.reason) or "(mg_" in node.reason:
                self._touched.add(name)
            has_left = self._order.reboots and node.is_in_test_boot
            if has_left or node.is_rebooting or node.has("POWERING_UP", "DOWN"):
                self._faults.pop(name, None)

    def _decide(self) -> None:
        self._to_run, self._to_read = {}, []
        rebooting = sum(n.is_rebooting or n.has("POWERING_UP") for n in self._nodes.values())
        self._free_reboots = (self._order.max_reboots or len(self._nodes) + rebooting) - rebooting
        reading = self._jobs.nodes()
        for name, node in self._nodes.items():
            status = self._status(node, self._drains.known.get(name), name in reading)
            self.statuses[name] = status._replace(is_in_service=not node.is_out_of_service)

    def _status(self, node: Node, drain: Optional[Drain], is_being_read: bool) -> Status:
        name = node.name
        if node.is_rebooting:
            return self._rebooting(node)
        if self._needs_reboot(node, drain):
            return self._reboot(node, drain, is_being_read)
        if drain and not node.has("POWERING_UP"):
            return self._keep(node, drain)
        if node.is_out_of_service:
            return self._out_of_service(node)
        if node.is_booting or not (node.has_registered or node.has("POWERED_DOWN")):
            return self._booting(node)._replace(may_be_weakened=name in self._touched)
        if name in self._faults:
            faults = self._faults[name]
            return Status(FAILED, "\n".join(faults)) if faults else Status(VERIFIED)
        # Where a person reboots the nodes, Slurm knows nothing of their boots.
        is_unknown = not self._order.reboots and name in self._touched
        return self._read(node, is_being_read)._replace(may_be_weakened=is_unknown)

    def _rebooting(self, node: Node) -> Status:
        commands = [reboot.EXPECT_PRODUCTION] if node.is_in_test_boot else []
        # Slurm can miss the end of a reboot, and then ignores every further one.
        is_over = node.has("REBOOT_ISSUED") and node.boot_time > node.reason_time > 0
        if is_over and not node.has("INVALID_REG"):
            commands = [reboot.RESUME, reboot.DRAIN_UNVERIFIED]
        if not self._refusal:
            self._to_run[node.name] = commands
        status = self._booting(node)._replace(commands=commands)
        if status.kind == FAILED and node.has("INVALID_REG"):
            why = "If it is up, Slurm has refused its registration, and never asks again."
            return Status(FAILED, f"{status.why} {why} Restart its slurmd.")
        return status

    def _needs_reboot(self, node: Node, drain: Optional[Drain]) -> bool:
        if not self._order.reboots or node.has("POWERED_DOWN", "POWERING_DOWN"):
            return False
        if node.is_in_test_boot or (self._faults.get(node.name) and not self._reboots[node.name]):
            return True
        return self._is_unfit(node, drain)

    def _is_unfit(self, node: Node, drain: Optional[Drain]) -> bool:
        """Only a boot makes slurmd register again, and proves that a node which was down is fit."""
        is_refused = node.has("INVALID_REG") or node.has_missed_reboot
        return (is_refused if drain else node.is_out_of_service) and node.name in self._touched

    def _is_known(self, name: str) -> bool:
        """Whether a test boot of the node would show without a job."""
        return self._order.reboots

    def _reboot(self, node: Node, drain: Optional[Drain], is_being_read: bool) -> Status:
        name, commands = node.name, reboot.into_production(drain)
        if node.has("POWERING_UP") and (drain or self._refusal):
            return self._booting(node)
        if self._reboots[name] >= MOST_TRIES:
            return Status(FAILED, f"After {MOST_TRIES} reboots Slurm has it as {node.condition}.")
        if self._refusal and (node.is_out_of_service or not node.is_in_test_boot):
            why = "\n".join(self._faults.get(name) or [f"Slurm has it as {node.condition}."])
            return Status(FAILED, f"{why} This user may not reboot it.", commands)
        if is_being_read and self._refusal:
            return self._read(node, True)._replace(commands=commands)
        if self._free_reboots <= 0:
            return Status(WAITING, "It waits for its turn to reboot (slurm.max_reboots).")
        self._free_reboots -= 1
        if self._refusal:
            # Slurm holds a job for good that needs the reboot of a busy node.
            if node.is_busy or node.is_booting:
                return self._booting(node)._replace(commands=commands)
            return self._read(node, False)._replace(commands=commands)
        self._to_run[name] = commands
        # Slurm gave up on this node a boot's time ago or more, so there is nothing to wait for.
        since = node.reason_time or time.time()
        if node.has("DOWN") and node.is_booting and time.time() - since > self._order.boot_seconds:
            self._waits[name] = (("boot", node.boot_time), -math.inf)
        return Status(WAITING, "It is being rebooted.", commands)

    def _keep(self, node: Node, drain: Drain) -> Status:
        if node.reason != drain.reason or not node.has(drain.state):
            commands = [reboot.set_drain(drain)]
            if not self._refusal:
                self._to_run[node.name] = commands
            elif drains.foreign_drain(node) != drain:
                why = f"Slurm has lost the reason for its drain: {drain.reason}."
                return Status(FAILED, why, commands, may_be_weakened=False)
        if node.has("NOT_RESPONDING") and node.name in self._touched:
            return self._booting(node)
        if not self._is_known(node.name):
            return Status(FAILED, f"Slurm has it as {node.condition}, so no job can verify it.")
        return Status(DRAINED_BY_OTHERS, drain.reason, may_be_weakened=False)

    def _out_of_service(self, node: Node) -> Status:
        why = f"Slurm has it as {node.condition}."
        if node.name not in self._touched:
            why += " Nothing shows that a test boot caused this, so it is left as it is."
            return Status(FAILED, why, [reboot.RESUME], may_be_weakened=False)
        if node.boot_time <= node.reason_time and not node.has("POWERED_DOWN"):
            return Status(FAILED, f"{why} Reboot it as usual.")
        if self._refusal or self._reboots[node.name] >= MOST_TRIES:
            return Status(FAILED, why, [reboot.RESUME])
        self._to_run[node.name] = [reboot.RESUME]
        return Status(WAITING, why)

    def _booting(self, node: Node) -> Status:
        minutes = f"{self._order.boot_seconds / 60:g} min (limits.boot_minutes)"
        if node.is_booting or not node.has_registered:
            late = f"It did not come back in {minutes}. Look at its console, and reset it."
            return self._wait(node, "boot", "It is booting.", late)
        late = f"It had a job for {minutes}."
        late += " Slurm will reboot it when that ends." if node.is_rebooting else ""
        return self._wait(node, "idle", "It is waiting for a job to end.", late)

    def _read(self, node: Node, is_being_read: bool) -> Status:
        failures = self._jobs.failures.get(node.name, [])
        if len(failures) >= MOST_TRIES:
            return Status(FAILED, failures[-1])
        if not is_being_read:
            self._to_read.append(node.name)
        late = f"No job could verify it. {self._job_refusal or 'Slurm did not start one.'}"
        return self._wait(node, "job", "It is being verified.", late)

    def _wait(self, node: Node, what: str, why: str, late: str) -> Status:
        """Each wait has a boot's time. A node that boots again has shown that it lives."""
        key = (what, node.boot_time)
        if node.name not in self._waits or self._waits[node.name][0] != key:
            self._waits[node.name] = (key, time.monotonic())
        is_late = time.monotonic() - self._waits[node.name][1] > self._order.boot_seconds
        return Status(FAILED, late) if is_late else Status(WAITING, why)

    def _must_leave(self, here: str) -> bool:
        node = self._nodes[here]
        return node.is_rebooting or self._needs_reboot(node, self._drains.known.get(here))

    def _run_commands(self) -> None:
        for commands, names in reboot.alike(self._to_run).items():
            is_attempt = commands[-1][0] == "reboot" or commands[-1] == reboot.RESUME
            if self._try(commands, names) and is_attempt:
                self._reboots.update(names)
                self._drains.note_own_reboot(names if "nextstate=RESUME" in commands[-1] else ())

    def _try(self, commands: Sequence[Command], names: List[str]) -> bool:
        try:
            for command in commands:
                reboot.run(self._slurm, command, names)
        except SlurmSilent:
            raise
        except SlurmRefused as error:
            self._refusal = str(error)
            for name in names:
                self.statuses[name] = self.statuses[name]._replace(kind=WAITING)
            return False
        return True

    def _read_states(self) -> None:
        names = [name for name in self._to_read if self.statuses[name].kind == WAITING]
        if names:
            try:
                self._jobs.submit(names)
                self._job_refusal = ""
            except SlurmSilent:
                raise
            except (SlurmRefused, OSError) as error:
                # Such as a limit on this user's jobs, which passes as they end.
                self._job_refusal = str(error)

    def _fail_all(self, why: str, kind: str) -> None:
        for name, status in self.statuses.items():
            if status.kind == WAITING:
                self.statuses[name] = status._replace(kind=kind, why=why)

    def _finish(self) -> None:
        """Keeps jobs off the nodes that may be weakened. One that only lacks its proof stays."""
        unsafe: Set[str] = set()
        for name, status in self.statuses.items():
            node = self._nodes.get(name)
            if status.kind == WAITING:
                self.statuses[name] = status._replace(kind=FAILED)
            is_open = node and name not in self._drains.known and not node.has("INVALID_REG")
            if status.kind in (WAITING, FAILED) and status.may_be_weakened and is_open:
                unsafe.add(name)
        with contextlib.suppress(MitigaugeError):
            self._jobs.cancel()
        with contextlib.suppress(MitigaugeError):
            reboot.run(self._slurm, reboot.DRAIN_UNVERIFIED, sorted(unsafe))
            for name in unsafe:
                self.statuses[name] = self.statuses[name]._replace(is_in_service=False)
