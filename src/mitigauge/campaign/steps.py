"""Measures one boot of one configuration, going on without the nodes that fail."""

import time
from collections import Counter
from collections.abc import Collection
from typing import Any

from mitigauge.campaign.opening import Campaign
from mitigauge.cluster.tenancy import Tenancy, queue_of
from mitigauge.errors import MeasurementError
from mitigauge.harness.launch import run_step
from mitigauge.plan.draft import booted
from mitigauge.plan.orders import Cell, Order, Step, cells, of_side, orders
from mitigauge.plan.plan import Side

Json = dict[str, Any]


def records_of(campaign: Campaign, round_: int, side: Side) -> list[Json]:
    return [r for r in of_side(campaign.folder.records(), side) if r["round"] == round_]


def outstanding(
    campaign: Campaign,
    round_: int,
    side: Side,
    nodes: Collection[str],
    besides: Collection[Cell] = (),
) -> list[Order]:
    folder = campaign.folder
    done = cells(records_of(campaign, round_, side), "ok", "skipped").union(besides)
    return orders(folder.plan, campaign.checks, folder.site.slurm.nodes_per_job, nodes, done)


def measure(
    campaign: Campaign,
    tenancy: Tenancy,
    round_: int,
    side: Side,
    nodes: Collection[str],
    until: float | None = None,
    reboot: bool = True,
) -> None:
    """Work that fails would fail again, so it is not retried; a job that was lost is, once."""
    usable, failed, feature = set(nodes), set[Cell](), None
    retries = 1

    def leave_out(absent: dict[str, str]) -> bool:
        for node in sorted(gone := usable.intersection(absent)):
            tenancy.leave_out(node, absent[node], round_, side.label)
        usable.difference_update(gone)
        return bool(gone)

    if outstanding(campaign, round_, side, usable):
        leave_out(_lost(tenancy, usable))
    while wanted := outstanding(campaign, round_, side, usable, failed):
        campaign.folder.require_space()
        if reboot and tenancy.queue.has_reservation_ended():
            raise MeasurementError(
                f"Reservation {campaign.folder.site.slurm.reservation} has ended. In the next "
                f"one, carry on with: mitigauge run --resume {campaign.folder.path}"
            )
        if reboot and not feature:
            feature = _feature(campaign, tenancy, round_, side, usable)
        step = Step(round=round_, label=side.label, feature=feature, orders=wanted)
        records = _launch(campaign, tenancy, step, until)
        failed |= cells(records, "failed")
        wrong = _wrongly_booted(records)
        is_whole = all(record["measurements"] for record in records)
        if not leave_out(wrong | ({} if is_whole else _lost(tenancy, usable))):
            if not retries:
                return
            retries -= 1


def _wrongly_booted(records: list[Json]) -> dict[str, str]:
    return {
        node: "\n".join(seen["faults"])
        for record in records
        for node, seen in record["nodes"].items()
        if seen["faults"]
    }


def _lost(tenancy: Tenancy, nodes: Collection[str]) -> dict[str, str]:
    if tenancy.folder.site.is_local or not nodes:
        return {}
    return {
        name: f"Slurm has it as {node.condition}."
        for name, node in tenancy.queue.unusable(nodes).items()
    }


def _feature(
    campaign: Campaign, tenancy: Tenancy, round_: int, side: Side, nodes: Collection[str]
) -> str:
    """The one that makes Slurm reboot; or, for a step that was cut short, the one it had."""
    folder = campaign.folder
    last = (folder.events("step") or [{}])[-1]
    wrong = _wrongly_booted(records_of(campaign, round_, side))
    if not wrong and (last.get("round"), last.get("configuration")) == (round_, side.label):
        return str(last["feature"])
    known = tenancy.queue.settled_nodes(list(nodes)).values()
    active = Counter(feature for node in known for feature in node.active)
    # A boot that failed its state check would only fail it again.
    failed = {feature for node in known if node.name in wrong for feature in node.active}
    feature = min(booted(folder.site, side).features, key=lambda f: (f in failed, active[f]))
    text = f"Round {round_} of {side.label} began."
    folder.log("step", text, round=round_, configuration=side.label, feature=feature)
    return feature


def _launch(campaign: Campaign, tenancy: Tenancy, step: Step, until: float | None) -> list[Json]:
    """The records that it made."""
    folder, checks = campaign.folder, {order.check for order in step.orders}
    known = {record["id"] for record in folder.records()}
    files = dict.fromkeys(entry.file for entry in campaign.entries if entry.check.name in checks)
    seconds = None if until is None else max(0, until - time.time())
    log = run_step(folder, campaign.site_file, step, files, seconds, tenancy.tell_news)
    if not folder.site.is_local:
        # Should ReFrame have ended before its jobs, they must not be submitted a second time.
        queue = queue_of(folder)
        queue.wait(queue.unfinished())
    records = [record for record in folder.records() if record["id"] not in known]
    if not records:
        folder.require_space()
        said = "\n  ".join(log.read_text(errors="replace").strip().splitlines()[-15:])
        raise MeasurementError(f"ReFrame ran no job. The end of {log}:\n  {said}")
    return records
