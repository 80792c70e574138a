"""What differed between the two sides of each comparison, node by node."""

from collections.abc import Callable, Iterator

from mitigauge.node.schema import State
from mitigauge.report import wording
from mitigauge.report.content.states import switch
from mitigauge.report.table import Row, Table, make_table
from mitigauge.report.view import Boots, View, baseline_of, configuration_of

_Reader = Callable[[State], dict[str, object]]
_SETTINGS = {
    "smt": "SMT",
    "turbo": "Turbo",
    "governor": "Governor",
    "min_khz": "Lowest frequency, kHz",
    "max_khz": "Highest frequency, kHz",
    "numa_nodes": "NUMA nodes",
    "transparent_hugepages": "Transparent huge pages",
    "hugepages": "Huge pages",
    "idle_driver": "Idle driver",
    "c_states": "C-states",
}
_MOST_CHANGES = 5


def _machine(state: State) -> dict[str, object]:
    bios, cpu = state["bios"], state["cpu"]
    settings = state["settings"]
    return {
        "Kernel": state["kernel"],
        **{f"BIOS {key}": bios.get(key) for key in ("vendor", "version", "date")},
        "CPU": cpu["name"],
        "CPU count": cpu["count"],
        **{_SETTINGS.get(key, key): _said(value) for key, value in settings.items()},
    }


def _said(setting: object) -> object:
    return switch(setting) if isinstance(setting, bool) else setting


def _reported(state: State) -> dict[str, object]:
    flags = " ".join(sorted(state["flags"]))
    return {**state["vulnerabilities"], "CPU flags": flags}


def machine_table(view: View) -> Table:
    return _table(view, "Settings that differed", _machine)


def mitigation_table(view: View) -> Table:
    return _table(view, "What the kernel reported differently", _reported)


def unchanged(view: View, differed: Table) -> str:
    """Says which settings were the same, and which no node could tell."""
    states = [state for boots in view.states.values() for state in boots.values()]
    if not states or not view.comparisons:
        return ""
    known = {key for state in states for key, value in _machine(state).items() if value is not None}
    changed = {row.cells[1] for row in differed.rows}
    same = [key for key in _machine(states[0]) if key in known - changed]
    unknown = [key for key in _machine(states[0]) if key not in known]
    parts = (("The same on both sides", same), ("Not reported by the nodes", unknown))
    return " ".join(f"{words}: {'; '.join(keys)}." for words, keys in parts if keys)


def _table(view: View, title: str, read: _Reader) -> Table:
    pairs = {configuration_of(c): baseline_of(c) for c in view.comparisons}
    rows = []
    for role, seen in (("", view.states), (" (controls)", view.control_states)):
        values = {config: _by_node(boots, read) for config, boots in seen.items()}
        for config in seen:
            if config in pairs and pairs[config] in seen:
                label = view.label(config) + role
                rows += [Row((label, *c)) for c in _changes(values[pairs[config]], values[config])]
    headings = ["Configuration", "What", f"Under {view.result.baseline}", "Here", "Nodes"]
    return make_table(title, headings, rows)


def _by_node(boots: Boots, read: _Reader) -> dict[str, dict[str, set[str]]]:
    """For each field and node, the values seen."""
    values: dict[str, dict[str, set[str]]] = {}
    for (node, _), state in boots.items():
        for field, value in read(state).items():
            values.setdefault(field, {}).setdefault(node, set()).add(wording.value(value))
    return values


def _changes(
    old: dict[str, dict[str, set[str]]], new: dict[str, dict[str, set[str]]]
) -> Iterator[tuple[str, str, str, str]]:
    for field in {**old, **new}:
        before, after = old.get(field, {}), new.get(field, {})
        shared = before.keys() & after.keys()
        configs = [(before[node], after[node], [node]) for node in sorted(shared)] or [
            (set().union(*before.values()), set().union(*after.values()), list(after or before))
        ]
        changes: dict[tuple[str, str], list[str]] = {}
        for was, now, nodes in configs:
            if was != now:
                changes.setdefault((_either(was), _either(now)), []).extend(nodes)
        commonest = sorted(changes.items(), key=lambda change: -len(change[1]))
        if rest := [node for _, nodes in commonest[_MOST_CHANGES:] for node in nodes]:
            commonest[_MOST_CHANGES:] = [(("various", "various"), rest)]
        yield from ((field, *values, wording.node_list(nodes)) for values, nodes in commonest)


def _either(values: set[str]) -> str:
    return wording.listing(sorted(values), 3, last="or") or "not reported"
