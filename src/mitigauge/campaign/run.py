"""Runs a campaign from its first job to its last reboot, within the deadline if it has one."""

import time
from datetime import datetime, timedelta

import pytimeparse2

from mitigauge.campaign import launch, manual, staging
from mitigauge.campaign.architectures import note_architectures
from mitigauge.campaign.discovery import discover_switches
from mitigauge.campaign.opening import Campaign
from mitigauge.campaign.rounds import Rounds
from mitigauge.campaign.session import Session
from mitigauge.errors import InputError
from mitigauge.jobs.watch import Observer


def run_campaign(campaign: Campaign, observer: Observer, deadline: float | None) -> bool:
    """Run a campaign. Return whether all that was begun is measured and all nodes are back."""
    folder = campaign.folder
    refuse_if_late(campaign, deadline)
    seconds = campaign.seconds_left()
    if deadline is not None:
        seconds = min(seconds, deadline - time.time())
    with Session(campaign, observer, seconds) as session:
        if campaign.is_resumed and not folder.is_manual:
            folder.log("resumed", "The campaign was resumed.")
        observer.stage(f"Preparing the benchmarks in {folder.path}")
        for check in campaign.checks:
            staging.stage_early(folder, check)
        try:
            session.take_nodes()
            _build(session)
            is_finished = _measure(session, deadline)
        except KeyboardInterrupt:
            folder.log("stopped", "The campaign was interrupted.")
            observer.say(f"Interrupted. To carry on: {folder.resume_command}")
            raise
    if campaign.side == "before":
        observer.say(
            "When before has its boots: apply the update, reboot, and run: "
            + folder.resume_command.replace("--resume", "--flash after --resume", 1)
        )
    return is_finished and session.has_succeeded


def _build(session: Session) -> None:
    """Build the programs while the nodes are still in production, so that it takes no reboot."""
    folder = session.folder
    note_architectures(folder, session.found.states)
    for check in session.campaign.checks:
        staging.stage_early(folder, check)
    launch.prepare_suite(session)


def _measure(session: Session, deadline: float | None) -> bool:
    """Measure what the plan lacks, and return False if that had to stop early."""
    folder, side = session.folder, session.campaign.side
    if side:
        folder.log("side", f"Measuring {side}.", side=side)
    if folder.is_manual and not folder.plan.only_takes_turns:
        manual.run(session)
        return True
    if folder.plan.needs_discovery:
        # A boot is begun only if it and the final reboot still fit.
        spare = 2 * session.campaign.estimate().boot_seconds
        if not discover_switches(session, None if deadline is None else deadline - spare):
            return False
    return Rounds(session, deadline).run()


def refuse_if_late(campaign: Campaign, deadline: float | None) -> None:
    if deadline is None or campaign.is_resumed:
        return
    planned = campaign.estimate()
    needed = planned.discovery_seconds + 1.1 * planned.round_seconds + planned.boot_seconds
    if planned.is_manual:
        # The reboots fall between the commands, outside this deadline.
        needed = 1.1 * (planned.round_seconds - planned.steps_a_round * planned.boot_seconds)
    if needed > (left := deadline - time.time()):
        raise InputError(
            f"One round and the final reboot need about {needed / 60:.0f} minutes, and the "
            f"deadline is in {left / 60:.0f}. Choose fewer configurations or benchmarks, a smaller "
            "--protocol, or a later --deadline."
        )


def _moment(text: str, now: datetime) -> datetime:
    if ":" not in text:
        # A bare number has no unit, and a bare date no hour.
        seconds = pytimeparse2.parse(text) if text[-1:].isalpha() else None
        if not isinstance(seconds, int | float):
            raise ValueError(text)
        return now + timedelta(seconds=seconds)
    if len(text) > len("06:00"):
        return datetime.fromisoformat(text).astimezone().replace(tzinfo=None)
    today = datetime.combine(now, datetime.strptime(text, "%H:%M").time())
    return today if today > now else today + timedelta(days=1)


def read_deadline(text: str, now: datetime) -> datetime:
    """Parse a span (90m, 4h30m), a time of day (06:00, the next one), or a date with a time."""
    try:
        moment = _moment(text.strip(), now)
    except (ValueError, OverflowError):
        raise InputError(
            f"--deadline {text!r} is not a time. Write 06:00, 2027-01-09T06:00, 90m or 4h30m."
        ) from None
    if moment <= now:
        raise InputError(f"--deadline {text} has passed. Give a later one.")
    return moment
