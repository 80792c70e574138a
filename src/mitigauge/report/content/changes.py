"""What each configuration was, as the nodes showed it: the change that is being priced."""

import json
import shlex
from collections.abc import Iterable

from mitigauge.node.arguments import name_of
from mitigauge.node.schema import Measurement, State
from mitigauge.report import wording
from mitigauge.report.content.states import microcode
from mitigauge.report.table import Row, Table, make_table
from mitigauge.report.view import Configuration, View
from mitigauge.settings.mitigations import rules
from mitigauge.store.records import describe_state

_MOST_ARGUMENTS = 40
_MOST_BINARIES = 6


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
        # Any others are the site's own, and can hold addresses and passwords.
        if switches := [word for word in shared if name_of(word) in rules()]:
            legend.append(
                f"Every boot{f' of {kind}' if kind else ''} also had: {_joined(switches)}"
            )
    return make_table(
        "How the nodes were booted" if view.counts_trials else "What was changed",
        ["Configuration", "Node type", "Kernel", "Microcode", "BIOS", "Its own kernel arguments"],
        rows or _from_runs(view),
        legend,
    )


def process_table(view: View) -> Table:
    """Show what each configuration changed in the process, and what the timed processes showed."""
    seen = view.study.runs.select("kernel", "configuration", "process").unique().sort("process")
    changes: dict[Configuration, list[tuple[str, str]]] = {}
    for kernel, name, process in seen.iter_rows():
        changes.setdefault(Configuration(kernel, name), []).extend(_changed(process))
    measured: dict[Configuration, list[Measurement]] = {}
    for config, measurement in (each for own in view.measurements.values() for each in own):
        measured.setdefault(config, []).append(measurement)
    rows = [
        Row((view.label(config), *fact))
        for config in (view.configurations if any(changes.values()) else [])
        for fact in [*changes.get(config, []), *_proved(measured.get(config, []))]
    ]
    return make_table("What was changed in the process", ["Configuration", "What", "Value"], rows)


def _changed(process: str) -> list[tuple[str, str]]:
    try:
        changes = dict(json.loads(process or "{}"))
    except (ValueError, TypeError, RecursionError):
        return [("process", process)]
    return [(key, _words(value)) for key, value in changes.items()]


def _words(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={shlex.quote(str(each))}" for name, each in value.items())
    return shlex.join(map(str, value)) if isinstance(value, list) else str(value)


def _proved(measurements: list[Measurement]) -> list[tuple[str, str]]:
    proofs = [(each, each["proof"]) for each in measurements if each["proof"]]
    status: dict[str, list[str]] = {}
    ranks: dict[int, list[str]] = {}
    binaries = set()
    for measurement, proof in proofs:
        for control, lines in proof["status"].items():
            status.setdefault(f"seen: {control}", []).extend(lines)
        for node, count in proof["ranks"].items():
            ranks.setdefault(count, []).append(node)
        if checksum := measurement["work"].get("binary_sha256"):
            binaries.add(f"{measurement['benchmark']} {str(checksum)[:12]}")
    modules = (name for _, proof in proofs for name in proof["modules"])
    found = {
        **{control: _either(lines) for control, lines in status.items()},
        "seen in ranks": "; ".join(f"{n} on {wording.node_list(ranks[n])}" for n in sorted(ranks)),
        "loaded modules": wording.listing(modules, _MOST_ARGUMENTS),
        "binaries (SHA-256)": wording.listing(sorted(binaries), _MOST_BINARIES),
    }
    return [(name, value) for name, value in found.items() if value]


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
