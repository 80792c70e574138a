"""How each benchmark ran: its work, what it found on the node, and its own warnings."""

from collections.abc import Iterator, Sequence

from mitigauge.node.schema import Measurement, Values
from mitigauge.report import wording
from mitigauge.report.table import Row, Table, make_table
from mitigauge.report.view import Configuration, View
from mitigauge.store.records import nodes_of

_FIREWALLS = {
    "own": "went through mitigauge's own small firewall, not a site's User-Based Firewall.",
    "site": "went through the site's User-Based Firewall.",
}
_MOST_VALUES = 3


def _described(measurement: Measurement) -> Values:
    return measurement["work"] | measurement["facts"]


def remarks(view: View, benchmarks: Sequence[str] | None = None) -> list[str]:
    """What a reader must know before trusting a benchmark's number."""
    said: dict[str, list[str]] = {}
    for name, found in view.measurements.items():
        if benchmarks is None or name in benchmarks:
            for remark in _remarks(found):
                said.setdefault(remark, []).append(name)
    return [f"{wording.listing(names, 4)}: {remark}" for remark, names in said.items()]


def _remarks(found: list[tuple[Configuration, Measurement]]) -> list[str]:
    warned: dict[str, list[str]] = {}
    for _, measurement in found:
        for warning in measurement["warnings"]:
            warned.setdefault(warning, []).extend(nodes_of(measurement))
    shown = list(warned)[:_MOST_VALUES]
    lines = list(dict.fromkeys(line for _, m in found for line in _essentials(m, shown)))
    lines += [f"{warning} ({wording.node_list(warned[warning])})" for warning in shown]
    if rest := list(warned.values())[_MOST_VALUES:]:
        where = wording.node_list(node for nodes in rest for node in nodes)
        lines.append(f"{wording.count(len(rest), 'more warning')}, in the records of {where}.")
    return lines


def _essentials(measurement: Measurement, shown: list[str]) -> Iterator[str]:
    """What changes the meaning of a timing."""
    facts, warnings = _described(measurement), measurement["warnings"]
    # The checks warn of loopback and of stand-in data themselves, and once is enough.
    if not warnings or not set(warnings) <= set(shown):
        if facts.get("loopback"):
            yield "ran over loopback on one node, not across the network."
        if "data" in facts:
            yield f"the data set was {wording.value(facts['data'])}."
    if firewall := _FIREWALLS.get(str(facts.get("firewall"))):
        yield firewall
    if "stripe_count" in facts and "stripe_size" in facts:
        stripes = wording.count(facts["stripe_count"], "stripe")
        yield f"the Lustre layout was {stripes} of {facts['stripe_size'] / 2**20:g} MiB."


def conditions_table(view: View, benchmarks: list[str]) -> Table:
    """What all these benchmarks share is said once."""
    facts = {n: _facts(view, view.measurements[n]) for n in benchmarks if n in view.measurements}
    first = next(iter(facts.values())) if len(facts) > 1 else []
    shared = [fact for fact in first if all(fact in others for others in facts.values())]
    rows = [Row(("all", *fact)) for fact in shared]
    rows += [Row((name, *fact)) for name in facts for fact in facts[name] if fact not in shared]
    return make_table("The work, and what it ran on", ["Benchmark", "What", "Value"], rows)


def _facts(view: View, found: list[tuple[Configuration, Measurement]]) -> list[tuple[str, str]]:
    seen: dict[str, list[tuple[Configuration, object]]] = {}
    for config, measurement in found:
        for key, value in _described(measurement).items():
            if not key.startswith("fracturing"):  # which has a table of its own
                seen.setdefault(key, []).append((config, value))
    return [(key.replace("_", " "), _values(view, values)) for key, values in seen.items()]


def _values(view: View, seen: list[tuple[Configuration, object]]) -> str:
    configs: dict[str, set[Configuration]] = {}
    for config, value in seen:
        configs.setdefault(wording.value(value), set()).add(config)
    numbers = [value for _, value in seen if isinstance(value, int | float)]
    if len(configs) > _MOST_VALUES and len(numbers) == len(seen):
        return f"{wording.value(min(numbers))} to {wording.value(max(numbers))}"
    if len(configs) > _MOST_VALUES or len(set(map(frozenset, configs.values()))) == 1:
        return wording.listing(configs, _MOST_VALUES, last="or")
    return "\n".join(
        f"{value} ({wording.listing(map(view.label, sorted(where, key=view.order_of)))})"
        for value, where in configs.items()
    )
