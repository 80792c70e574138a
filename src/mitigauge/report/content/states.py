"""The states that the nodes were really in while they were timed: the paper's Table 1."""

from collections.abc import Iterable

from mitigauge.node.schema import State
from mitigauge.report import wording
from mitigauge.report.published import paper
from mitigauge.report.table import Row, Table, make_table
from mitigauge.report.view import Boots, Side, View


def switch(on: bool | None) -> str:
    return "unknown" if on is None else "on" if on else "off"


def microcode(state: State) -> str:
    return "/".join(state["microcodes"]) or state["microcode"] or "unknown"


def brief(states: Iterable[State]) -> str:
    """Such as "PTI+RP 0x3c". States that differ are all given."""
    return " or ".join(sorted({_brief(state) for state in states}))


def _brief(state: State) -> str:
    parts = [
        name + ("" if is_on else "?")
        for is_on, name in ((state["pti"], "PTI"), (state["retpoline"], "RP"))
        if is_on is not False
    ]
    if others := len(state["mitigations_on"]):
        parts.append(str(others) if parts else wording.count(others, "other"))
    return f"{'+'.join(parts) or 'none'} {microcode(state).replace('unknown', '?')}"


def state_table(view: View) -> Table:
    rows = [
        row
        for role, seen in (("", view.states), (" (controls)", view.control_states))
        for side, boots in seen.items()
        for row in _rows(view.label(side) + role, side, boots)
    ]
    headings = ["Configuration", "In the paper", "Kernel", "PTI", "Retpoline", "Microcode"]
    return make_table(
        "Table 1. The state seen on the nodes" + view.mark,
        [*headings, "Other mitigations on", ">Nodes", ">Boots"],
        rows,
        [
            "Read from every node before and after each job. A job that found another state than "
            "its configuration's has no timing in this report.",
            view.guest_notice,
        ],
    )


def _rows(label: str, side: Side, boots: Boots) -> list[Row]:
    alike: dict[tuple[str, ...], list[str]] = {}
    for (node, _), state in boots.items():
        cells = (
            wording.value(state["kernel"]),
            switch(state["pti"]),
            switch(state["retpoline"]),
            microcode(state),
            ", ".join(state["mitigations_on"]) or "none",
        )
        alike.setdefault(cells, []).append(node)
    in_paper = paper().rows.get(side.configuration, "")
    return [
        Row((label, in_paper, *cells, f"{len(set(nodes)):,}", f"{len(nodes):,}"))
        for cells, nodes in sorted(alike.items())
    ]
