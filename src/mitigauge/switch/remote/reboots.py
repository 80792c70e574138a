"""Takes nodes out of service, reboots them into one boot, and puts them back in service."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from mitigauge.jobs.queue import POLL_SECONDS, Queue
from mitigauge.node.boot.boots import Boot
from mitigauge.node.slurm import reboot
from mitigauge.node.slurm.client import SlurmRefused, SlurmSilent
from mitigauge.node.slurm.drains import REBOOTING, TEST_BOOT, Drain, foreign_drain
from mitigauge.node.slurm.replies import Node
from mitigauge.switch.controller import setting
from mitigauge.switch.remote.adaptor import Adaptor, Failures

_RETRY_SECONDS = 5


def slurm_can_reboot(config: dict[str, str], adaptor: Adaptor) -> bool:
    return bool(setting(config, "RebootProgram")) and not adaptor.must_reboot


@dataclass
class _Progress:
    """Of one node."""

    #: Someone else's, which the node keeps.
    drain: Drain | None
    deadline: float
    next_try: float = 0
    #: When the reboot was ordered, by slurmctld's clock.
    ordered: int | None = None
    trouble: str = "It still had a job."


class Reboot:
    """One boot of some nodes. If this is interrupted they stay drained, for restoring to find."""

    def __init__(self, queue: Queue, adaptor: Adaptor, boot: Boot):
        self._queue, self._slurm, self._adaptor, self._boot = queue, queue.slurm, adaptor, boot
        self._seconds = queue.site.limits.boot_minutes * 60
        self._own = Drain("DRAIN", REBOOTING if boot.normal else TEST_BOOT)
        self._begun: dict[str, _Progress] = {}
        self._failures: Failures = {}

    def run(self, names: Sequence[str], known_drains: Mapping[str, Drain]) -> Failures:
        waiting, most = list(names), self._queue.site.slurm.max_reboots or len(names)
        while waiting or self._begun:
            starting = waiting[: most - len(self._begun)]
            del waiting[: len(starting)]
            for name in starting:
                self._begun[name] = _Progress(known_drains.get(name), self._limit())
            self._queue.retry(lambda: self._drain(starting))  # noqa: B023
            self._queue.retry(self._advance)
            time.sleep(POLL_SECONDS * bool(self._begun))
        return self._failures

    @cached_property
    def _by_slurm(self) -> bool:
        return slurm_can_reboot(self._slurm.config(), self._adaptor)

    def _limit(self) -> float:
        return time.monotonic() + self._seconds

    def _look(self, names: Sequence[str]) -> dict[str, Node]:
        nodes = self._slurm.nodes(names)
        for name, node in nodes.items():
            self._begun[name].drain = foreign_drain(node) or self._begun[name].drain
        return nodes

    def _drain(self, names: Sequence[str]) -> None:
        reboot.run_all(
            self._slurm,
            {n: [reboot.set_drain(self._begun[n].drain or self._own)] for n in self._look(names)},
        )

    def _advance(self) -> None:
        ready, back, late, now = [], [], [], time.monotonic()
        for name, node in self._look(list(self._begun)).items():
            it = self._begun[name]
            is_up = not (node.is_booting or node.is_rebooting)
            # A RESUME, as by a second `mitigauge restore`, cancels a reboot that Slurm has queued.
            is_cancelled = self._by_slurm and node.has_registered and is_up
            if it.ordered and node.boot_time >= it.ordered and is_up:
                back.append(name)
            elif it.ordered and is_cancelled and not node.is_out_of_service:
                # The job that reads its state will tell which boot it is in.
                back.append(name)
            elif it.ordered and is_cancelled and self._boot.normal and now <= it.deadline:
                it.ordered = None
            elif now > it.deadline:
                late.append(name)
            elif not (it.ordered or node.is_busy or node.is_rebooting) and now > it.next_try:
                ready.append(name)
        if ready:
            self._order(ready)
        if back or late:
            self._finish(back, late)

    def _order(self, names: list[str]) -> None:
        adaptor, boot = self._adaptor, self._boot
        failed = adaptor.withdraw(names) if boot.normal else adaptor.arm(boot, names)
        if boot.normal and adaptor.lasts_one_boot and self._by_slurm:
            # A test boot may have broken ssh, and Slurm's reboot leaves it all the same.
            half_time = time.monotonic() + self._seconds / 2
            failed = {n: why for n, why in failed.items() if self._begun[n].deadline > half_time}
        names = [name for name in names if name not in failed]
        # Drained anew, for the time that Slurm notes with the reason.
        self._drain(names)
        drained = self._slurm.nodes(names)
        if self._by_slurm:
            reboot.run_all(
                self._slurm,
                {n: [reboot.under_drain(self._begun[n].drain or self._own)] for n in names},
            )
        elif names:
            failed |= adaptor.reboot(boot, names)
        for name in set(names) - failed.keys():
            it = self._begun[name]
            it.ordered, it.deadline = drained[name].reason_time, self._limit()
            it.trouble = "Look at its console, and reset it."
        for name, why in failed.items():
            # On the way to production, the node may only be in the middle of an earlier boot.
            it = self._begun[name]
            it.trouble, it.next_try = why, time.monotonic() + _RETRY_SECONDS
        if failed and not boot.normal:
            self._failures |= failed
            self._finish(list(failed), [])

    def _finish(self, up: list[str], late: list[str]) -> None:
        if not self._boot.normal:
            # Every request lasts for one boot, also where the site's own system would keep it.
            self._failures = self._adaptor.withdraw([*up, *late]) | self._failures
        for name in late:
            minutes = f"{self._seconds / 60:g} min (limits.boot_minutes)"
            it = self._begun.pop(name)
            fate = "was not back" if it.ordered else "could not be rebooted"
            self._failures[name] = f"It {fate} in {minutes}. {it.trouble}"
        for name, node in self._look(up).items():
            self._return(node)
            del self._begun[name]

    def _return(self, node: Node) -> None:
        drain = self._begun[node.name].drain
        # Slurm sets a node DOWN that reboots unasked, and only RESUME undoes that.
        must_resume = (
            node.has("DOWN") and drain.state != "DOWN" if drain else node.is_out_of_service
        )
        commands = [reboot.RESUME] * must_resume + ([reboot.set_drain(drain)] if drain else [])
        try:
            reboot.run_all(self._slurm, {node.name: commands})
        except SlurmSilent:
            raise
        except SlurmRefused:
            self._failures[node.name] = f"Slurm has it as {node.condition}."
