"""The states that the nodes were really in while they were timed: the paper's Table 1."""

from collections.abc import Collection

from mitigauge.node.schema import State
from mitigauge.report import wording
from mitigauge.report.published import paper
from mitigauge.report.table import Row, Table, make_table
from mitigauge.report.view import Boots, Configuration, View


def switch(on: bool | None) -> str:
    return "unknown" if on is None else "on" if on else "off"


def microcode(state: State) -> str:
    return "/".join(state["microcodes"]) or state["microcode"] or "unknown"


def brief(states: Collection[State]) -> tuple[str, str]:
    """The mitigations and the microcode. States that differ are all given."""
    mitigations = " or ".join(sorted({_mitigations(state) for state in states}))
    return mitigations, " or ".join(sorted({microcode(state) for state in states}))


def _mitigations(state: State) -> str:
    named = ", ".join(
        name + "?" * (is_on is None)
        for is_on, name in ((state["pti"], "PTI"), (state["retpoline"], "retpolines"))
        if is_on is not False
    )
    if not (others := len(state["mitigations_on"])):
        return named or "none"
    return f"{named} and {others} more" if named else wording.count(others, "other")


def state_table(view: View) -> Table:
    rows = [
        row
        for role, seen in (("", view.states), (" (controls)", view.control_states))
        for config, boots in seen.items()
        for row in _rows(view, view.label(config) + role, config, boots)
    ]
    headings = ["Configuration", "In the paper", "Kernel", "PTI", "Retpoline", "Microcode"]
    return make_table(
        "Table 1. " * view.repeats_the_paper + "The state seen on the nodes" + view.mark,
        [*headings, "Other mitigations on", ">Nodes", ">Boots"],
        rows,
        [
            "Read from every node before and after each job. A job that found another state than "
            "its configuration's has no timing in this report.",
            view.guest_notice,
        ],
    )


def _rows(view: View, label: str, config: Configuration, boots: Boots) -> list[Row]:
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
    in_paper = paper().rows.get(config.name, "") if view.repeats_the_paper else ""
    return [
        Row((label, in_paper, *cells, f"{len(set(nodes)):,}", f"{len(nodes):,}"))
        for cells, nodes in sorted(alike.items())
    ]
