"""One sitting of a campaign, from taking its folder to giving the nodes back."""

import math
import shlex
import time

from mitigauge.campaign import byhand
from mitigauge.campaign.opening import Campaign
from mitigauge.campaign.rounds import Rounds
from mitigauge.campaign.scouting import scout
from mitigauge.cluster.tenancy import Tenancy, by_hand
from mitigauge.cluster.watch import Observer
from mitigauge.errors import InputError
from mitigauge.plan.estimate import estimate


def drive(campaign: Campaign, observer: Observer, deadline: float | None) -> bool:
    """Whether all was measured that was begun, and every node is back in production."""
    folder = campaign.folder
    if deadline is not None and not campaign.is_resumed:
        refuse_if_late(campaign, deadline)
    seconds = 0.0
    if not campaign.is_resumed:
        seconds = estimate(folder.site, folder.plan, campaign.checks).total_seconds
    if deadline is not None:
        seconds = min(seconds or math.inf, deadline - time.time())
    with Tenancy(folder, observer, seconds) as tenancy:
        if campaign.is_resumed and not by_hand(folder):
            folder.log("resumed", "The campaign was resumed.")
        observer.stage(f"Preparing the benchmarks in {folder.path}")
        campaign.supply()
        try:
            tenancy.take_nodes(campaign.side)
            if campaign.side:
                folder.log("side", f"Measuring {campaign.side}.", side=campaign.side)
            if by_hand(folder):
                is_whole = byhand.run(campaign, tenancy)
            else:
                is_planned = _complete_plan(campaign, tenancy, deadline)
                is_whole = is_planned and Rounds(campaign, tenancy, deadline).run()
        except KeyboardInterrupt:
            folder.log("stopped", "The campaign was interrupted.")
            observer.say(f"Interrupted. To carry on: mitigauge run --resume {_quoted(campaign)}")
            raise
    if campaign.side == "before":
        observer.say(
            "When before has its boots: apply the update, reboot, and run: "
            f"mitigauge run --flash after --resume {_quoted(campaign)}"
        )
    return is_whole and tenancy.is_restored


def _complete_plan(campaign: Campaign, tenancy: Tenancy, deadline: float | None) -> bool:
    folder = campaign.folder
    if not folder.plan.needs_scouting:
        return True
    # A boot is begun only if it and the final reboot still fit.
    spare = 2 * estimate(folder.site, folder.plan, campaign.checks).boot_seconds
    return scout(tenancy, None if deadline is None else deadline - spare)


def _quoted(campaign: Campaign) -> str:
    return shlex.quote(str(campaign.folder.path))


def refuse_if_late(campaign: Campaign, deadline: float) -> None:
    planned = estimate(campaign.folder.site, campaign.folder.plan, campaign.checks)
    needed = planned.scouting_seconds + 1.1 * planned.round_seconds + planned.boot_seconds
    if needed > (left := deadline - time.time()):
        raise InputError(
            f"One round and the final reboot need about {needed / 60:.0f} minutes, and the "
            f"deadline is in {left / 60:.0f}. Choose fewer configurations or benchmarks, a "
            "smaller --protocol, or a later --deadline."
        )
