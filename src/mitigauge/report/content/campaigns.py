"""What was planned and done, and how to repeat it."""

import shlex
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from mitigauge.report import wording
from mitigauge.report.view import View
from mitigauge.store.records import counted, nodes_of

if TYPE_CHECKING:
    from mitigauge.store.plan import Plan


@dataclass(frozen=True)
class Recipe:
    command: str
    facts: list[tuple[str, str]]


def overview(view: View) -> list[tuple[str, str]]:
    """The size of the study, for the top of the page and the summary."""
    runs, records = view.study.runs, view.study.records
    # Only in a record is "n1+n2" known to be a pair.
    timed = (m for found in view.measurements.values() for _, m in found)
    pairs = {m["node"]: nodes_of(m) for m in timed}
    nodes = {node for name in runs["node"].unique() for node in pairs.get(name, [name])}
    days = sorted({record["started"][:10] for record in records if record["started"]})
    facts = {
        "Site": wording.listing(r["site"] or "one machine" for r in records),
        "Measured": " to ".join(dict.fromkeys(days[:1] + days[-1:])),
        "Protocol": wording.listing(r["protocol"] for r in records if r["protocol"]),
        "CPU": wording.listing(sorted(runs.filter(pl.col("cpu") != "")["cpu"].unique()), 2),
        "Nodes": f"{len(nodes):,}",
        "Rounds": wording.listing((_rounds(view, plan) for plan in view.study.plans), 3),
        "Runs": f"{runs.height:,}",
    }
    return [(name, value) for name, value in facts.items() if value]


def _rounds(view: View, plan: "Plan") -> str:
    own = (r for r in view.study.records if r["campaign"] == plan.id and counted(r))
    done, planned = len({record["round"] for record in own}), plan.rounds
    if not planned or done >= planned:
        return str(done)
    return f"{done} of {'at most ' if plan.until_decided else ''}{planned}"


def recipes(view: View) -> list[Recipe]:
    return [_recipe(plan) for plan in view.study.plans]


def _recipe(plan: "Plan") -> Recipe:
    rounds = enumerate(plan.order, 1)
    facts = {
        "Campaign": plan.id,
        "Planned": plan.created,
        "mitigauge": plan.mitigauge,
        "Nodes": wording.node_list(plan.nodes, 100),
        "Control nodes": wording.node_list(plan.controls, 100),
        "Seed": None if "seed" in plan.unknown else plan.seed,
        "Order of boots": "\n".join(f"{number}. {', '.join(order)}" for number, order in rounds),
    }
    return Recipe(
        plan.command,
        [(name, str(value)) for name, value in facts.items() if value not in (None, "")],
    )


def report_command(view: View) -> str:
    baseline = shlex.quote(view.result.baseline)
    options = f" --baseline {baseline} --tolerance {view.result.tolerance * 100:g}"
    return "mitigauge report SOURCE..." + (options if view.comparisons else "")


def locked(view: View) -> str:
    """Mitigations that firmware keeps on, by the site's word or the kernel's."""
    names = {name for plan in view.study.plans for name in plan.locked}
    for boots in view.states.values():
        for state in boots.values():
            lines = state["vulnerabilities"].items()
            names.update(name for name, text in lines if "(locked)" in text)
    if not names:
        return ""
    return (
        f"Locked on by firmware: {wording.listing(sorted(names))}. No boot argument switches "
        "these off, so where both sides have them, their cost is in no slowdown here."
    )


def state_notes(view: View) -> list[str]:
    """What the check of the state let pass with a remark."""
    noted: dict[str, list[str]] = {}
    for record in view.study.records:
        for node, seen in record["nodes"].items():
            for note in seen["notes"]:
                noted.setdefault(note.replace(node, "the node"), []).append(node)
    return [f"{wording.node_list(nodes)}: {note}" for note, nodes in list(noted.items())[:20]]
