"""Runs the restore loop on the login node, and says what became of each node."""

import contextlib
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from mitigauge.jobs.options import options
from mitigauge.jobs.queue import Queue
from mitigauge.jobs.watch import Observer
from mitigauge.jobs.workspace import Workspace
from mitigauge.node.arguments import labels, spelled
from mitigauge.node.restore import production
from mitigauge.node.restore.loop import DRAINED_BY_OTHERS, VERIFIED, RestoreLoop, Status
from mitigauge.node.restore.order import Order
from mitigauge.node.schema import State
from mitigauge.node.slurm import reboot
from mitigauge.node.slurm.drains import Drain
from mitigauge.node.state.verify import verify_production
from mitigauge.plan.expectations import of_production
from mitigauge.plan.folder import Folder
from mitigauge.settings import mitigations
from mitigauge.settings.production import usual_arguments
from mitigauge.settings.site import Site
from mitigauge.settings.values import fold_nodes
from mitigauge.switch.remote.loop import RemoteRestoreLoop


def make_order(
    space: Workspace,
    job_names: list[str],
    touched: Collection[str],
    references: Mapping[str, State],
) -> Order:
    site = space.site
    return Order(
        job_names=job_names,
        touched=list(touched),
        expectations={node: of_production(state) for node, state in references.items()},
        rules=mitigations.rules(),
        reboots=site.reboots,
        is_remote=site.is_remote,
        requested=[],
        max_reboots=site.slurm.max_reboots,
        nodes_per_job=site.slurm.nodes_per_job,
        boot_seconds=site.limits.boot_minutes * 60,
        restore_seconds=site.limits.restore_minutes * 60,
        job_minutes=site.limits.job_minutes,
        options=options(site),
        reservation=site.slurm.reservation,
        features=site.slurm.constraints,
        slurm_bin=site.slurm.bin,
        python=space.python,
    )


def make_loop(
    queue: Queue, order: Order, folder: str, names: Sequence[str], drains: dict[str, Drain]
) -> RestoreLoop:
    faults = faults_in(queue.site, order)
    if order.is_remote:
        return RemoteRestoreLoop(queue, order, folder, names, faults, drains)
    return RestoreLoop(queue.slurm, order, folder, names, faults, drains)


def faults_in(site: Site, order: Order) -> Callable[[str, State], list[str]]:
    return partial(_faults, site, order)


def _faults(site: Site, order: Order, name: str, state: State) -> list[str]:
    if name in order.expectations:
        return production.faults(order, name, state)
    # With no earlier state to compare with, only what surely weakens a boot can count.
    usual = usual_arguments(site.boot)
    added = [word for word in (state["cmdline"] or "").split() if spelled(word) not in usual]
    left = mitigations.switching_off(added) + [word for word in added if word == "dis_ucode_ldr"]
    is_protected = not mitigations.weakening(usual)
    found = verify_production(state).faults if is_protected else []
    return found + production.booted_with(name, left + labels(state["cmdline"]))


def finishing_command(site_file: str | None, campaign: Path | None) -> str:
    words = ["mitigauge", "restore", *(["--site", site_file] if site_file else [])]
    return shlex.join([*words, *(["--campaign", str(campaign)] if campaign else [])])


def run_and_tell(
    loop: RestoreLoop, observer: Observer, folder: Folder | None, command: str
) -> bool:
    """Whether every node is back. However the loop ends, those that are not get named."""
    try:
        observer.stage("Bringing the nodes back to production")
        loop.run()
    finally:
        for event, nodes, text in outcome(loop.statuses, command):
            observer.say(text)
            # A full disk must not keep the alarm from being given.
            with contextlib.suppress(OSError):
                if folder:
                    folder.log(event, text, nodes=nodes)
    return all(status.kind in (VERIFIED, DRAINED_BY_OTHERS) for status in loop.statuses.values())


def outcome(statuses: Mapping[str, Status], command: str) -> list[tuple[str, list[str], str]]:
    """Each kind of ending: its name in the journal, its nodes, and the message."""
    verified = [name for name, s in statuses.items() if s.kind == VERIFIED]
    drained = {name: s for name, s in statuses.items() if s.kind == DRAINED_BY_OTHERS}
    others = {
        name: s for name, s in statuses.items() if s.kind not in (VERIFIED, DRAINED_BY_OTHERS)
    }
    found = [
        ("restored", verified, f"Back in production and verified: {fold_nodes(verified)}"),
        ("left_drained", list(drained), _left_drained(drained, command)),
        ("not_restored", list(others), _alarm(others, command)),
    ]
    return [each for each in found if each[1]]


def _grouped(pairs: Sequence[tuple[str, str]]) -> list[str]:
    """Lines of `nodes text`, one for each text."""
    alike: dict[str, list[str]] = {}
    for name, text in pairs:
        alike.setdefault(text, []).append(name)
    return [f"  {fold_nodes(nodes)} {text}" for text, nodes in alike.items()]


def _left_drained(statuses: Mapping[str, Status], command: str) -> str:
    return "\n".join(
        [
            f"In the production boot, but not verified: {fold_nodes(list(statuses))}",
            *_grouped(
                [(n, f"stays drained by someone else: {s.why}") for n, s in statuses.items()]
            ),
            f"  Once that drain is lifted, verify with: {command}",
        ]
    )


def _fate(status: Status) -> str:
    if not status.is_in_service:
        return "is drained"
    return (
        "MAY HAVE MITIGATIONS OFF, AND MAY TAKE JOBS" if status.may_be_weakened else "is in service"
    )


def _alarm(statuses: Mapping[str, Status], command: str) -> str:
    is_unsafe = any(status.may_be_weakened for status in statuses.values())
    heading = "NOT BACK IN PRODUCTION" if is_unsafe else "NOT VERIFIED BACK IN SERVICE"
    lines = [f"{heading}: {fold_nodes(list(statuses))}"]
    lines += _grouped([(name, f"{_fate(s)}. {s.why}") for name, s in statuses.items()])
    if needed := reboot.alike({name: list(s.commands) for name, s in statuses.items()}):
        lines.append("  Have an administrator run:")
        lines += [
            f"    {shlex.join(['scontrol', *reboot.arguments(each, fold_nodes(nodes))])}"
            for commands, nodes in needed.items()
            for each in commands
        ]
    return "\n".join([*lines, f"  To finish the job, run: {command}"])
