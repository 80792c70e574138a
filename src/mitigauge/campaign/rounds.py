"""A campaign on nodes that Slurm reboots: round after round, until the plan or the time ends."""

import subprocess
import time

from mitigauge.campaign import steps
from mitigauge.campaign.opening import Campaign
from mitigauge.cluster.tenancy import Tenancy
from mitigauge.plan.estimate import estimate
from mitigauge.plan.orders import cells
from mitigauge.plan.plan import Side
from mitigauge.stats.sequential import decided
from mitigauge.store.sources import load


class Rounds:
    def __init__(self, campaign: Campaign, tenancy: Tenancy, deadline: float | None):
        self._campaign, self._tenancy = campaign, tenancy
        self._folder, self._plan = campaign.folder, campaign.folder.plan
        self._planned = estimate(self._folder.site, self._plan, campaign.checks)
        # The nodes must be back in production by the deadline too.
        self._until = None if deadline is None else deadline - self._planned.boot_seconds
        self._step_seconds: list[float] = []

    def run(self) -> bool:
        """Whether all was measured that was begun."""
        is_whole = True
        for number in range(1, self._plan.rounds + 1):
            if why := self._reason_to_stop(number):
                self._stop(why)
                return is_whole and number > 1
            try:
                is_whole &= self._round(number)
            except subprocess.TimeoutExpired:
                self._stop(f"The deadline came during round {number}, which is not whole.")
                return False
        return is_whole

    def _sides(self, number: int) -> list[Side]:
        labels = [self._campaign.side] if self._campaign.side else self._plan.order[number - 1]
        return [self._plan.side(label) for label in labels]

    def _round(self, number: int) -> bool:
        campaign, tenancy, sides = self._campaign, self._tenancy, self._sides(number)
        nodes, is_whole = list(self._folder.references(campaign.side)), True
        for index, side in enumerate(sides):
            if steps.outstanding(campaign, number, side, nodes):
                left = (self._plan.rounds - number + 1) * len(sides) - index
                seconds = left * self._seconds_a_step() + self._planned.boot_seconds
                headline = f"Round {number} of {self._plan.rounds}: {side.label}"
                tenancy.observer.stage(headline, seconds)
                began = time.monotonic()
                for node, why in tenancy.found.silent.items():
                    tenancy.leave_out(node, why, number, side.label)
                steps.measure(campaign, tenancy, number, side, nodes, self._until)
                self._step_seconds.append(time.monotonic() - began)
            is_whole &= not steps.outstanding(campaign, number, side, self._plan.nodes)
        return is_whole

    def _seconds_a_step(self) -> float:
        if seen := self._step_seconds:
            return sum(seen) / len(seen)
        return self._planned.round_seconds / self._planned.steps_a_round

    def _records(self, number: int) -> list[steps.Json]:
        sides = self._sides(number)
        return [r for side in sides for r in steps.records_of(self._campaign, number, side)]

    def _reason_to_stop(self, number: int) -> str | None:
        """Asked before a round. One that an earlier driver began is finished first."""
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

    def _stop(self, why: str) -> None:
        self._folder.log("stopped", why)
        self._tenancy.observer.say(why)
