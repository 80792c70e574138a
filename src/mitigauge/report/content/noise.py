"""How far to trust the slowdowns: the noise floor, the control nodes and the odd nodes."""

from mitigauge.report import wording
from mitigauge.report.table import Row, Table, make_table
from mitigauge.report.view import View, configuration_of

_MOST_NODES = 40


def noise_floor(view: View) -> str:
    floor, baseline = view.result.noise_floor, view.result.baseline
    if floor is None:
        return f"The noise floor was not measured: there is no A/A copy of {baseline}."
    above = ", which is more than the tolerance" if floor > view.result.tolerance else ""
    return (
        f"The noise floor is {wording.percent(floor, '-')}{above}: {baseline} differed that much "
        "from a copy of itself, on the benchmark where it differed most."
    )


def control_table(view: View) -> Table:
    rows = [
        Row(
            (
                view.subject(row, with_kernel=True),
                f"{row.control_nodes:,}",
                wording.percent(row.control_slowdown),
                wording.percent(row.slowdown),
            )
        )
        for row in view.comparisons
        if row.control_slowdown is not None
    ]
    return make_table(
        f"Control nodes{view.mark}",
        ["Benchmark", ">Controls", ">Their change", ">Slowdown, net of it"],
        rows,
        ["The controls were never flashed, so their change is drift, and is taken out."],
    )


def odd_table(view: View) -> Table:
    odd = [(node, row) for row in view.comparisons for node in row.odd_nodes]
    odd.sort(key=lambda pair: -abs(pair[0].slowdown - pair[1].slowdown))
    rows = [
        Row(
            (
                node.node,
                view.subject(row),
                view.label(configuration_of(row)),
                wording.percent(node.slowdown),
                wording.percent(row.slowdown),
            )
        )
        for node, row in odd[:_MOST_NODES]
    ]
    rest = wording.node_list(node.node for node, _ in odd[_MOST_NODES:])
    return make_table(
        f"Odd nodes{view.mark}",
        ["Node", "Benchmark", "Configuration", ">Its slowdown", ">All nodes"],
        sorted(rows, key=lambda row: wording.natural(row.cells[0])),
        [
            "These plainly disagree with the rest. They are counted, and widen the interval.",
            f"Less far out: {rest}." if rest else "",
        ],
    )


def no_odd_nodes(view: View) -> str:
    """What an empty table of odd nodes means."""
    if all(row.node_effects.height < 2 for row in view.comparisons):
        return "Too few nodes were measured on both sides to look for odd ones."
    return "No node was singled out as disagreeing with the others."
