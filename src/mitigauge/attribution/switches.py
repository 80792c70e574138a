"""Reads a state mitigation by mitigation, and says what a boot changed in it."""

import re
from dataclasses import dataclass

from mitigauge.node.schema import Changed, State
from mitigauge.node.state.lines import is_on, lasting
from mitigauge.settings.mitigations import Mitigation, catalogue


@dataclass(frozen=True)
class MitigationReading:
    mitigation: Mitigation
    #: Its line, or its clauses of a line that it shares.
    says: str
    is_on: bool
    is_known: bool = True


def read(state: State) -> dict[str, MitigationReading]:
    """Return what a state says of each mitigation in the catalogue, and then of any others."""
    lines, known = state["vulnerabilities"], catalogue().mitigation
    found = {name: _known(name, each, state) for name, each in known.items()}
    for line, text in lines.items():
        owners = [each for each in known.values() if each.line == line]
        if not owners:
            found[line] = MitigationReading(
                Mitigation(title=line, line=line), text, is_on(line, text), False
            )
        for clause in _clauses(text) if owners else ():
            if not any(re.match(each.clauses or "", clause) for each in owners):
                name, _, rest = clause.partition(": ")
                is_working = rest != "disabled" and is_on(name, rest or clause)
                unknown = Mitigation(title=name, line=line)
                found[f"{line}: {name}"] = MitigationReading(unknown, clause, is_working, False)
    return found


def _clauses(text: str) -> list[str]:
    return re.split(r"[;,] ", lasting(text))


def _known(name: str, mitigation: Mitigation, state: State) -> MitigationReading:
    text = state["vulnerabilities"].get(mitigation.line, "")
    if name == "pti":
        # Forced on a CPU that is not affected, it shows in the flags alone.
        return MitigationReading(mitigation, text, bool(state["pti"]))
    if mitigation.clauses is None:
        return MitigationReading(mitigation, text, bool(text) and is_on(mitigation.line, text))
    own = "; ".join(clause for clause in _clauses(text) if re.match(mitigation.clauses, clause))
    return MitigationReading(mitigation, own, bool(own and re.search(mitigation.on or "", own)))


def kind_of(state: State) -> dict[str, str]:
    """Return the facts in which nodes must agree to have the same switches at the same price."""
    cpu = state["cpu"]
    return {
        "the CPU": f"{cpu['name']} ({cpu['signature']})",
        "the kernel": str(state["kernel"]),
        "the microcode": str(state["microcode"]),
        **{name: lasting(text) for name, text in state["vulnerabilities"].items()},
        "PTI": "on" if state["pti"] else "off",
    }


@dataclass(frozen=True)
class Effect:
    """This says how a boot differs from production."""

    off: tuple[str, ...]
    #: What is at work in another way than in production, or only now, and what its line says.
    altered: dict[str, str]
    #: What the kernel no longer reports as it did, whether or not that took any work.
    cves: tuple[str, ...]
    #: Those still on that do the very work of one that now reads as off.
    carried_on_by: tuple[str, ...]

    @property
    def touched(self) -> set[str]:
        return {*self.off, *self.altered}

    def holds(self, other: "Effect") -> bool:
        return set(other.off) <= set(self.off) and other.touched <= self.touched


def effect(production: State, state: State) -> Effect:
    before, after = read(production), read(state)
    was_on = [name for name, reading in before.items() if reading.is_on]
    now_on = {name: reading.says for name, reading in after.items() if reading.is_on}
    off = tuple(name for name in was_on if name not in now_on)
    changed = [
        name
        for name, reading in after.items()
        if name not in before or lasting(before[name].says) != lasting(reading.says)
    ]
    # Retpolines close BHI at no further cost, so its clause changes without its having been on.
    opened = [name for name in changed if name not in now_on and "Vulnerable" in after[name].says]
    exposed = [
        r for n, r in before.items() if n in (*off, *opened) and "Not affected" not in r.says
    ]
    spared = [w for w in catalogue().shared_work if any(re.search(w, before[n].says) for n in off)]
    return Effect(
        off=off,
        altered={name: says for name, says in now_on.items() if name in changed},
        cves=tuple(sorted({cve for reading in exposed for cve in reading.mitigation.cves})),
        carried_on_by=tuple(
            name for name, says in now_on.items() if any(re.search(w, says) for w in spared)
        ),
    )


def changed_from(production: State, state: State) -> Changed:
    """Return what every node must show in this boot in place of what it shows in production."""
    old, new = production["vulnerabilities"], state["vulnerabilities"]
    lines = {
        name: text for name, text in new.items() if lasting(text) != lasting(old.get(name, ""))
    }
    return {"lines": lines, "pti": state["pti"]}
