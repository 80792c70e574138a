"""What each configuration was, as the nodes showed it: the change that is being priced."""

from collections.abc import Iterable

from mitigauge.node.schema import State
from mitigauge.report import wording
from mitigauge.report.content.states import microcode
from mitigauge.report.table import Row, Table, make_table
from mitigauge.report.view import Configuration, View
from mitigauge.store.records import describe_state

_MOST_ARGUMENTS = 40


def change_table(view: View) -> Table:
    by_cpu: dict[str, dict[Configuration, list[State]]] = {}
    for config, boots in view.states.items():
        for state in boots.values():
            by_cpu.setdefault(describe_state(state)[0], {}).setdefault(config, []).append(state)
    rows, legend = [], []
    for cpu in sorted(by_cpu, key=view.node_type):
        kind = view.node_type(cpu) if len(by_cpu) > 1 else ""
        arguments = {config: _arguments(states) for config, states in by_cpu[cpu].items()}
        shared = _in_all(arguments.values())
        for config, states in by_cpu[cpu].items():
            own = [word for word in arguments[config] if word not in shared]
            cells = (
                _either(state["kernel"] for state in states),
                _either(map(microcode, states)),
                _either(_bios(state) for state in states),
                _joined(own) or "none",
            )
            rows.append(Row((view.label(config), kind, *cells)))
        if shared:
            legend.append(f"Every boot{f' of {kind}' * bool(kind)} also had: {_joined(shared)}")
    return make_table(
        "What was changed",
        ["Configuration", "Node type", "Kernel", "Microcode", "BIOS", "Its own kernel arguments"],
        rows or _from_runs(view),
        legend,
    )


def _from_runs(view: View) -> list[Row]:
    """A CSV file has no states, but may have these columns."""
    runs = view.study.runs.filter(control=False)
    seen = runs.select("kernel", "configuration", "cpu", "release", "microcode").unique()
    found: dict[tuple[str, Configuration], list[list[str]]] = {}
    for kernel, name, cpu, *values in seen.iter_rows():
        found.setdefault((view.node_type(cpu), Configuration(kernel, name)), []).append(values)
    if not any(any(values) for own in found.values() for values in own):
        return []
    return [
        Row(
            (
                view.label(config),
                kind,
                *map(_either, zip(*found[kind, config], strict=True)),
                "",
                "",
            )
        )
        for kind, config in sorted(found, key=lambda key: (key[0], view.order_of(key[1])))
    ]


def _bios(state: State) -> str:
    return " of ".join(filter(None, [state["bios"]["version"], state["bios"]["date"]]))


def _either(values: Iterable[str | None]) -> str:
    return wording.listing(sorted({value or "unknown" for value in values}), 3, last="or")


def _arguments(states: list[State]) -> list[str]:
    """Without a node's own, such as its address, and the label that names the boot."""
    lines = dict.fromkeys(state["cmdline"] or "" for state in states)
    words = _in_all(line.split() for line in lines)
    return [word for word in words if not word.startswith("mitigauge=")]


def _in_all(lists: Iterable[list[str]]) -> list[str]:
    first, *others = lists
    common = set(first).intersection(*others)
    return [word for word in first if word in common]


def _joined(words: list[str]) -> str:
    more = len(words) - _MOST_ARGUMENTS
    return " ".join(words[:_MOST_ARGUMENTS]) + f" and {more} more" * (more > 0)
