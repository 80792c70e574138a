"""Drives nodes into one boot: it looks at each, asks what to do, and does that, until all are done.

Each pass starts from what Slurm says now, and every command can be given twice. So the loop may
start at any moment, beside another one, and may be killed at any moment.
"""

import contextlib
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mitigauge.errors import MitigaugeError
from mitigauge.jobs.options import admin_level
from mitigauge.jobs.queue import POLL_SECONDS, Queue
from mitigauge.jobs.states import StateJobs
from mitigauge.jobs.workspace import Workspace
from mitigauge.node.schema import State, StateJobSpec
from mitigauge.node.slurm import drains, reboot
from mitigauge.node.slurm.client import SlurmRefused, SlurmSilent, setting
from mitigauge.node.slurm.drains import Drain, ForeignDrains
from mitigauge.node.slurm.reboot import Command
from mitigauge.node.slurm.replies import Node
from mitigauge.switch.decision import ENDS, GOOD_ENDS, Known, Step, decide, unhurried
from mitigauge.switch.order import NEVER, Order
from mitigauge.switch.route import Failures, Route

_RETRY_SECONDS = 5
_BOOT_POLL_SECONDS = 2.5


class Status(NamedTuple):
    step: Step
    why: str = ""
    #: What an administrator must run, because this user may not.
    commands: Sequence[Command] = ()
    #: Whether the node may be in a test boot or a wrong state. If not, it only lacks the proof.
    may_be_weakened: bool = True
    is_in_service: bool = True


class Verifier(NamedTuple):
    #: Gives a folder for the jobs. It is first called when one is needed, so no reboot needs it.
    workspace: Callable[[], Workspace]
    #: Says how a node's state differs from the right one. Without it no state is judged.
    faults: Callable[[str, State], list[str]] | None


@dataclass
class _Progress:
    """What the loop remembers of one node."""

    is_touched: bool
    #: From this time on, by slurmctld's clock, any boot of the node is the right one.
    right_after: float | None
    reboots: int = 0
    #: The node as it was when its awaited reboot was ordered.
    awaited: Node | None = None
    is_drained: bool = False
    has_arrived: bool = False
    faults: list[str] | None = None
    #: What last went wrong, and when to try again.
    trouble: str = ""
    next_try: float = 0
    #: Slurm had given it up for longer than a boot takes when the loop began.
    is_long_gone: bool | None = None
    #: When each wait began. There is one before and one during each reboot, and none starts twice.
    waits: dict[tuple[int, bool], float] = field(default_factory=dict)


class Loop:
    def __init__(
        self, queue: Queue, route: Route, order: Order, nodes: Sequence[str], verifier: Verifier
    ):
        self._queue, self._slurm, self._route = queue, queue.slurm, route
        self._job_names, self._verifier = order.job_names, verifier
        self._seconds = queue.site.limits.boot_minutes * 60
        self._drains = ForeignDrains(order.drains)
        self._progress = {
            name: _Progress(name in order.touched, order.right_after.get(name)) for name in nodes
        }
        self.statuses = dict.fromkeys(nodes, Status(Step.AWAIT_BOOT, "It was not looked at."))
        #: What Slurm last said of each node.
        self.nodes: dict[str, Node] = {}
        #: The nodes that the route could not begin with, and the reason for each.
        self._refused: Failures = {}

    def run(self) -> None:
        """Work until every node has come to an end, which `statuses` then holds."""
        try:
            self._route.begin(list(self.statuses))
            self._queue.retry(self._prepare)
            while not self._queue.retry(self._pass):
                time.sleep(self._pause())
            self._queue.retry(self._finish)
        except (MitigaugeError, OSError) as error:
            for name, status in self.statuses.items():
                if status.step not in ENDS:
                    self.statuses[name] = status._replace(why=str(error))
            raise

    def _pause(self) -> float:
        """Return the time to the next pass. A boot takes minutes, so Slurm is asked less then."""
        steps = {status.step for status in self.statuses.values()} - ENDS
        seconds = _BOOT_POLL_SECONDS if steps == {Step.AWAIT_BOOT} else POLL_SECONDS
        return seconds * (1 + len(self.statuses) / 1000)

    def _prepare(self) -> None:
        config = self._slurm.config()
        self._may_change = admin_level(self._slurm, config) == "admin"
        self._health_check = setting(config, "HealthCheckProgram").split()
        # Only root's run of the health check counts. Without a login, that is in root's job.
        in_job = self._health_check if not (os.geteuid() or self._route.logs_in) else []
        self._must_read = bool(self._verifier.faults or in_job)
        spec = StateJobSpec(health_check=in_job)
        self._jobs = StateJobs(self._queue, self._route.constraint, spec, is_alone=False)

    def _pass(self) -> bool:
        """Take one step with every node, and say whether all have come to an end."""
        self._look()
        todo: dict[Step, list[str]] = defaultdict(list)
        known = {name: self._known(name) for name in self.nodes}
        turns = self._queue.site.slurm.max_reboots or math.inf
        turns -= sum(_is_changing(each) and not each.is_late for each in known.values())
        for name, facts in known.items():
            facts = replace(facts, has_turn=turns > 0)
            step = Step.LATE if name in self._refused else decide(facts)
            if step == Step.REBOOT or (step == Step.READ and facts.is_owed):
                turns -= 1
            if step == Step.AWAIT_TURN:
                del self._progress[name].waits[facts.reboots, False]
            self.statuses[name] = self._status(facts, step)
            if time.monotonic() >= self._progress[name].next_try:
                todo[step].append(name)
        for step, names in todo.items():
            self._do(step, names)
        return all(status.step in ENDS for status in self.statuses.values())

    # Looking.

    def _look(self) -> None:
        # A job of the campaign would take a node into a test boot again.
        jobs = self._slurm.own_jobs(*self._job_names).values() if self._job_names else ()
        self._slurm.cancel(j.id for j in jobs if not (j.has_ended or j.state == "COMPLETING"))
        # The answers come first, so that a drain by their health check is seen with them.
        for name in self._jobs.collect():
            judge, state = self._verifier.faults, self._jobs.found.states[name]
            self._progress[name].faults = judge(name, state) if judge else []
        self.nodes = self._slurm.nodes(list(self.statuses))
        self._drains.note(self.nodes.values())
        self._jobs.cancel([name for name, node in self.nodes.items() if node.is_out_of_service])
        for name, node in self.nodes.items():
            self._note(self._progress[name], node)

    def _note(self, progress: _Progress, node: Node) -> None:
        if node.is_in_test_boot or drains.is_own(node.reason) or "(mg_" in node.reason:
            progress.is_touched = True
        if progress.is_long_gone is None:
            is_old = 0 < node.reason_time < time.time() - self._seconds
            progress.is_long_gone = node.has("DOWN") and node.is_booting and is_old
        has_left = self._route.shows_boot and node.is_in_test_boot
        if has_left or node.is_rebooting or node.has("POWERING_UP", "DOWN"):
            progress.faults = None
        if progress.awaited:
            if self._is_reboot_over(progress, progress.awaited, node):
                progress.awaited, progress.is_drained = None, False
        elif self._route.is_way_back and not progress.is_drained:
            self._adopt(progress, node)

    def _is_reboot_over(self, progress: _Progress, before: Node, node: Node) -> bool:
        """Slurm's flags cannot tell, because it drops them at ResumeTimeout, in mid-boot."""
        if node.is_rebooting or node.is_booting or node.is_off or not node.has_registered:
            return False
        has_booted = node.boot_time >= before.reason_time
        has_restarted = node.slurmd_time != before.slurmd_time
        # A RESUME by someone else cancels a reboot that Slurm has queued.
        is_cancelled = not node.is_out_of_service
        has_failed = bool(progress.trouble) and self._is_late(progress, node)
        return has_booted or has_restarted or is_cancelled or has_failed

    def _adopt(self, progress: _Progress, node: Node) -> None:
        """Take over a reboot that another mitigauge has ordered, instead of ordering a second."""
        is_back = node.reason.startswith(drains.REBOOTING)
        if not (is_back or node.reason.startswith(drains.TEST_BOOT)) or progress.reboots:
            return
        is_under_way = max(node.boot_time, node.slurmd_time) < node.reason_time
        is_under_way &= node.reason_time > time.time() - self._seconds
        if is_under_way and (0, True) not in progress.waits:
            progress.awaited = node
        progress.right_after = node.reason_time if is_back else NEVER

    def _is_late(self, progress: _Progress, node: Node) -> bool:
        if progress.is_long_gone and progress.trouble and node.is_booting:
            return True
        now = time.monotonic() - self._queue.silent_seconds
        began = progress.waits.setdefault((progress.reboots, bool(progress.awaited)), now)
        return now - began > self._seconds

    def _known(self, name: str) -> Known:
        node, it, route = self.nodes[name], self._progress[name], self._route
        # A node that is off is in no boot, and its next one is right unless a request stands.
        is_fresh = it.right_after not in (None, NEVER) and (
            node.is_off or node.boot_time >= (it.right_after or 0)
        )
        is_labelled = route.shows_boot and node.is_in_test_boot and not node.is_off
        return Known(
            node=node,
            drain=self._drains.known.get(name),
            is_touched=it.is_touched,
            is_owed=is_labelled or (it.right_after is not None and not is_fresh),
            is_fresh=is_fresh,
            is_awaited=bool(it.awaited),
            is_drained=it.is_drained,
            has_arrived=it.has_arrived,
            reboots=it.reboots,
            is_right=None if it.faults is None else not it.faults,
            is_being_read=name in self._jobs.reading,
            failed_readings=self._jobs.failures[name],
            is_late=self._is_late(it, node),
            can_reboot=route.can_reboot,
            may_change=self._may_change,
            must_read=self._must_read,
            shows_boot=route.shows_boot,
            most_reboots=route.most_reboots,
        )

    # Acting.

    def _do(self, step: Step, names: list[str]) -> None:
        try:
            if step == Step.REBOOT:
                self._reboot(names)
            elif step == Step.READ:
                self._jobs.submit(self._verifier.workspace(), names)
            elif step == Step.ARRIVE:
                self._arrive(names)
            else:
                reboot.run_all(self._slurm, {name: self._commands(step, name) for name in names})
        except SlurmSilent:
            raise
        except (MitigaugeError, OSError) as error:
            # Such as a full disk, or a limit on this user's jobs. Either may pass.
            self._note_trouble(dict.fromkeys(names, str(error)))
            return
        if step == Step.DRAIN:
            for name in names:
                self._progress[name].is_drained = True
        elif step == Step.RESUME and self._health_check:
            self._route.check_health(self._health_check, names)

    def _commands(self, step: Step, name: str) -> list[Command]:
        drain = self._drains.known.get(name)
        if step == Step.PUT_BACK_DRAIN and drain:
            # Only RESUME lifts the DOWN that Slurm has added to a drain.
            is_down = self.nodes[name].has("DOWN") and drain.state != "DOWN"
            is_down &= self._known(name).is_fresh
            return [*([reboot.RESUME] if is_down else []), reboot.set_drain(drain)]
        return {
            Step.DRAIN: [reboot.set_drain(drain or Drain("DRAIN", drains.WAITING))],
            Step.POWER_UP: [reboot.POWER_UP],
            Step.EXPECT_PRODUCTION: [reboot.EXPECT_PRODUCTION],
            Step.END_REBOOT: [reboot.RESUME, reboot.set_drain(drain or _NOT_VERIFIED)],
            Step.RESUME: [reboot.RESUME],
        }.get(step, [])

    def _reboot(self, names: list[str]) -> None:
        failures = self._route.prepare([self.nodes[name] for name in names])
        self._note_trouble(failures)
        names = [name for name in names if name not in failures]
        # That may have taken minutes, in which someone else can drain a node.
        self._drains.note(self._slurm.nodes(names).values())
        foreign, own = self._drains.known, Drain("DRAIN", self._route.reason)
        # Slurm notes the time with the reason, and by that time a later boot is known.
        marks = {name: [reboot.set_drain(foreign.get(name, own))] for name in names}
        reboot.run_all(self._slurm, marks)
        marked = self._slurm.nodes(names)
        # A reboot counts before it is ordered, since an order that fails may still take effect.
        for name, node in marked.items():
            it = self._progress[name]
            it.reboots, it.awaited, it.right_after = it.reboots + 1, node, node.reason_time
            it.has_arrived, it.faults, it.trouble = False, None, ""
        doubts = self._route.reboot(list(marked.values()), self._drains) if marked else {}
        for name, why in doubts.items():
            self._progress[name].trouble = why

    def _arrive(self, names: list[str]) -> None:
        failures = self._route.arrive(names)
        self._note_trouble(failures)
        for name in names:
            self._progress[name].has_arrived = name not in failures

    def _note_trouble(self, failures: Mapping[str, str]) -> None:
        for name, why in failures.items():
            it = self._progress[name]
            it.trouble, it.next_try = why, time.monotonic() + _RETRY_SECONDS
            if not (self._route.is_way_back or it.reboots):
                self._refused[name] = why

    def _finish(self) -> None:
        """Keep jobs off the nodes that may be weakened. One that only lacks its proof stays."""
        self._jobs.cancel(list(self.nodes))
        last: dict[str, list[Command]] = {}
        for name, node in self.nodes.items():
            status = self.statuses[name]
            if status.step in GOOD_ENDS or name in self._drains.known or node.has("INVALID_REG"):
                continue
            if name in self._refused:
                # Its boot has not changed, so it need not be out of service.
                last[name] = [reboot.RESUME]
            elif status.may_be_weakened:
                last[name] = [reboot.set_drain(_NOT_VERIFIED)]
        for commands, names in reboot.alike(last).items():
            with contextlib.suppress(SlurmRefused):
                reboot.run(self._slurm, commands[0], names)
                for name in names:
                    is_in_service = commands[0] == reboot.RESUME
                    self.statuses[name] = self.statuses[name]._replace(is_in_service=is_in_service)

    # Telling.

    def _status(self, known: Known, step: Step) -> Status:
        node, it = known.node, self._progress[known.node.name]
        is_unsure = known.is_touched and not known.is_fresh
        is_unsure &= not known.can_reboot or node.is_out_of_service or node.is_booting
        may_be_weakened = known.is_owed or known.is_awaited or known.is_right is False or is_unsure
        why = self._refused.get(node.name) or self._why(known, step, it)
        commands: Sequence[Command] = ()
        if step == Step.NOT_OURS:
            commands = [reboot.RESUME]
        elif not known.may_change and step not in GOOD_ENDS:
            commands = self._route.by_hand(known)
        return Status(step, why, commands, may_be_weakened, not node.is_out_of_service)

    def _why(self, known: Known, step: Step, it: _Progress) -> str:
        node = known.node
        seen, faults = f"Slurm has it as {node.condition}", "\n".join(it.faults or ())
        if step == Step.LATE:
            return _why_late(known, f"{self._seconds / 60:g} min (limits.boot_minutes)", it.trouble)
        return {
            Step.DONE: "",
            Step.DRAINED_BY_OTHERS: known.drain.reason if known.drain else "",
            Step.TOO_MANY_REBOOTS: f"It was rebooted {_times(it.reboots)}, and is not in the right "
            f"boot. {faults or it.trouble or seen + '.'}",
            Step.NO_RIGHT: f"{faults or seen + '.'} This user may not change that.",
            Step.WRONG_STATE: faults,
            Step.UNREADABLE: f"No job could read it. {self._jobs.found.silent.get(node.name)}",
            Step.NOT_OURS: f"{seen}. Nothing shows that a test boot caused this, so it is left.",
            Step.NEEDS_A_PERSON: f"{seen}. Reboot it as usual.",
            Step.UNVERIFIABLE: f"{seen}, so no job can verify it.",
            Step.READ: "It is being verified.",
            Step.AWAIT_READING: "It is being verified.",
            Step.AWAIT_IDLE: "It is waiting for a job to end.",
            Step.AWAIT_TURN: "It waits for its turn to reboot (slurm.max_reboots).",
        }.get(step, "It is being rebooted.")


_NOT_VERIFIED = Drain("DRAIN", drains.NOT_VERIFIED)


def _is_changing(known: Known) -> bool:
    """Say whether a node counts against slurm.max_reboots."""
    is_rebooted_by_job = known.is_owed and known.is_being_read
    node = known.node
    return known.is_awaited or is_rebooted_by_job or node.is_rebooting or node.has("POWERING_UP")


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _why_late(known: Known, minutes: str, trouble: str) -> str:
    step = unhurried(known)
    if step in (Step.READ, Step.AWAIT_READING):
        return f"No job could verify it in {minutes}. {trouble or 'Slurm did not start one.'}"
    if step == Step.AWAIT_IDLE:
        return f"It had a job for {minutes}."
    if step == Step.REBOOT:
        return f"It could not be rebooted in {minutes}. {trouble}"
    if step not in (Step.AWAIT_BOOT, Step.POWER_UP):
        return f"Slurm still had it as {known.node.condition} after {minutes}. {trouble}".strip()
    cure = "Look at its console, and reset it."
    if known.node.has("INVALID_REG"):
        cure = "If it is up, Slurm has refused its registration: restart its slurmd."
    return " ".join(filter(None, [f"It did not come back in {minutes}.", trouble, cure]))
