"""A campaign on nodes that Slurm reboots: round after round, until the plan or the time ends."""

import statistics
import subprocess
import time

from mitigauge.campaign.launch import measure
from mitigauge.campaign.session import Session
from mitigauge.plan.outline import Outline, cells
from mitigauge.stats.sequential import decided
from mitigauge.store.sources import load


class Rounds:
    def __init__(self, session: Session, deadline: float | None):
        self._session, self._folder, self._plan = session, session.folder, session.folder.plan
        self._planned = session.campaign.estimate()
        # The nodes must be back in production by the deadline too.
        self._until = None if deadline is None else deadline - self._planned.boot_seconds
        self._step_seconds: list[float] = []

    def run(self) -> bool:
        """False if it stopped before the first round, or in the middle of one."""
        for number in range(1, self._plan.rounds + 1):
            if why := self._reason_to_stop(number):
                self._session.tell("stopped", why)
                return number > 1
            try:
                self._round(number)
            except subprocess.TimeoutExpired:
                why = f"The deadline came during round {number}, which is not whole."
                self._session.tell("stopped", why)
                return False
        return True

    def _labels(self, number: int) -> tuple[str, ...]:
        side = self._session.campaign.side
        return (side,) if side else self._plan.order[number - 1]

    def _round(self, number: int) -> None:
        session, labels = self._session, self._labels(number)
        for index, label in enumerate(labels):
            step = session.begin(session.campaign.step(number, label).on(session.nodes_for(label)))
            if step.units:
                left = (self._plan.rounds - number + 1) * len(labels) - index
                seconds = left * self._seconds_a_step() + self._planned.boot_seconds
                session.observer.stage(f"Round {number} of {self._plan.rounds}: {label}", seconds)
                began = time.monotonic()
                measure(session, step, self._until)
                self._step_seconds.append(time.monotonic() - began)

    def _seconds_a_step(self) -> float:
        planned = self._planned.round_seconds / self._planned.steps_a_round
        return statistics.mean(self._step_seconds or [planned])

    def _records(self, number: int) -> list[Outline]:
        return [r for label in self._labels(number) for r in self._folder.records_of(number, label)]

    def _reason_to_stop(self, number: int) -> str | None:
        """Asked before a round. One that was begun earlier is finished first."""
        plan, done = self._plan, number - 1
        if self._records(number):
            return None
        if done and not cells(self._records(done), "ok"):
            return f"Round {done} measured nothing, so the others were not tried."
        if plan.until_decided and done:
            runs = load([self._folder.path]).runs
            if decided(runs, plan.baseline, plan.tolerance, done, plan.rounds):
                return f"Every verdict was in after round {done} of {plan.rounds}."
        # A tenth to spare, so that a round which is begun also ends.
        needed = 1.1 * self._seconds_a_step() * self._planned.steps_a_round
        if self._until is not None and time.time() + needed > self._until:
            return f"Round {number} of {plan.rounds} would not end before the deadline."
        return None
