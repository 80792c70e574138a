"""What was planned and done, and how to repeat it."""

import shlex
from dataclasses import dataclass

import polars as pl

from mitigauge.report import wording
from mitigauge.report.view import Json, View, counted, nodes_of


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
    days = sorted({str(record["started"])[:10] for record in records if record.get("started")})
    facts = {
        "Site": wording.listing(r.get("site") or "one machine" for r in records),
        "Measured": " to ".join(dict.fromkeys(days[:1] + days[-1:])),
        "Protocol": wording.listing(r["protocol"] for r in records if r.get("protocol")),
        "CPU": wording.listing(sorted(runs.filter(pl.col("cpu") != "")["cpu"].unique()), 2),
        "Nodes": f"{len(nodes):,}",
        "Rounds": wording.listing((_rounds(view, plan) for plan in view.study.plans), 3),
        "Runs": f"{runs.height:,}",
    }
    return [(name, value) for name, value in facts.items() if value]


def _rounds(view: View, plan: Json) -> str:
    own = (r for r in view.study.records if r.get("campaign") == plan.get("id") and counted(r))
    done, planned = len({record.get("round") for record in own}), plan.get("rounds")
    if not planned or done >= planned:
        return str(done)
    return f"{done} of {'at most ' if plan.get('until_decided') else ''}{planned}"


def recipes(view: View) -> list[Recipe]:
    return [_recipe(plan) for plan in view.study.plans]


def _recipe(plan: Json) -> Recipe:
    command = plan.get("command") or ""
    rounds = enumerate(plan.get("order") or [], 1)
    facts = {
        "Campaign": plan.get("id"),
        "Planned": plan.get("created"),
        "mitigauge": plan.get("mitigauge"),
        "Nodes": wording.node_list(plan.get("nodes") or [], 100),
        "Control nodes": wording.node_list(plan.get("controls") or [], 100),
        "Seed": plan.get("seed"),
        "Order of boots": "\n".join(f"{number}. {', '.join(order)}" for number, order in rounds),
    }
    return Recipe(
        command if isinstance(command, str) else shlex.join(command),
        [(name, str(value)) for name, value in facts.items() if value not in (None, "")],
    )


def report_command(view: View) -> str:
    baseline = shlex.quote(view.result.baseline)
    options = f" --baseline {baseline} --tolerance {view.result.tolerance * 100:g}"
    return "mitigauge report SOURCE..." + (options if view.comparisons else "")


def locked(view: View) -> str:
    """Mitigations that firmware keeps on, by the site's word or the kernel's."""
    names = {name for plan in view.study.plans for name in plan.get("locked") or []}
    for boots in view.states.values():
        for state in boots.values():
            lines = state.get("vulnerabilities") or {}
            names.update(name for name, text in lines.items() if "(locked)" in text)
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
        for node, seen in (record.get("nodes") or {}).items():
            for note in seen.get("notes") or []:
                noted.setdefault(note.replace(node, "the node"), []).append(node)
    return [f"{wording.node_list(nodes)}: {note}" for note, nodes in list(noted.items())[:20]]
