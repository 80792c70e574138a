"""Sees one boot through: leaves out the nodes that fail, and tries a lost job once more."""

from collections import Counter
from collections.abc import Iterator

from mitigauge.campaign.session import Session
from mitigauge.campaign.step import BootStep
from mitigauge.errors import MeasurementError
from mitigauge.store.folder import Outline, cells


def attempts(session: Session, step: BootStep) -> Iterator[BootStep]:
    """Yield what is left to measure. The caller runs its jobs to their end before asking again.

    Work that fails would fail again, so it is not retried.
    """
    folder, retries = session.folder, 1
    seen = {record.id for record in folder.records()}
    step = _leave_out(session, step, session.found.silent)
    step = _leave_out(session, step, _lost(session, step))
    while step.units:
        folder.require_space()
        session.require_not_stopped()
        if not folder.is_manual:
            _require_reservation(session)
        if not (folder.is_manual or step.feature):
            feature = _feature(session, step)
            step = step.model_copy(update={"feature": feature})
            failures = session.boot(feature, step.nodes)
            step = _leave_out(session, step, _lost(session, step) | failures)
            continue
        yield step
        new = [r for r in folder.records_of(step.round, step.label) if r.id not in seen]
        seen.update(record.id for record in new)
        step = step.without(cells(new, "ok", "skipped", "failed"))
        if absent := _wrongly_booted(new) | _lost(session, step):
            step = _leave_out(session, step, absent)
        elif (retries := retries - 1) < 0:
            return


def _leave_out(session: Session, step: BootStep, absent: dict[str, str]) -> BootStep:
    for node, why in sorted(absent.items()):
        session.folder.log("left_out", why, node=node, round=step.round, configuration=step.label)
        session.observer.say(f"{node} is left out of {step.label} in round {step.round}: {why}")
    return step.on(set(step.nodes) - absent.keys())


def _wrongly_booted(records: list[Outline]) -> dict[str, str]:
    return {node: why for record in records for node, why in record.faults.items()}


def _lost(session: Session, step: BootStep) -> dict[str, str]:
    if session.folder.site.is_local or not step.units:
        return {}
    unusable = session.queue.unusable(set(step.nodes))
    return {name: f"Slurm has it as {node.condition}." for name, node in unusable.items()}


def _require_reservation(session: Session) -> None:
    if session.queue.has_ended(session.folder.site.slurm.reservation):
        raise MeasurementError(
            f"Reservation {session.folder.site.slurm.reservation} has ended. In the next one, "
            f"carry on with: {session.folder.resume_command}"
        )


def _feature(session: Session, step: BootStep) -> str:
    """Return the feature that makes Slurm reboot, or the one that a step cut short had."""
    folder = session.folder
    wrong = _wrongly_booted(folder.records_of(step.round, step.label))
    for last in folder.events("step")[-1:]:
        if not wrong and (last["round"], last["configuration"]) == (step.round, step.label):
            return last["feature"]
    known = session.queue.settled_nodes(step.nodes).values()
    active = Counter(feature for node in known for feature in node.active)
    # A boot that failed its state check would only fail it again.
    failed = {feature for node in known if node.name in wrong for feature in node.active}
    feature = min(folder.booted(step.label).features, key=lambda f: (f in failed, active[f]))
    text = f"Round {step.round} of {step.label} began."
    folder.log("step", text, round=step.round, configuration=step.label, feature=feature)
    return feature
