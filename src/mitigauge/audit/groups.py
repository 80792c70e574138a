"""Sorts a fleet's nodes into groups that are alike, and says how the groups differ."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

from mitigauge.audit.saved import Fleet
from mitigauge.node.schema import State
from mitigauge.node.state.lines import lasting
from mitigauge.settings.configurations import Configuration
from mitigauge.settings.expected import in_test_boot, verified
from mitigauge.settings.values import fold_nodes

FORMAT = 1
_MAIN = ("kernel", "microcode", "BIOS")


@dataclass(frozen=True)
class Difference:
    what: str
    #: None where it is not shown.
    here: str | None
    usual: str | None


@dataclass(frozen=True)
class Group:
    nodes: str
    count: int
    #: Null in whatever is not the same on all its nodes, such as `hostname`.
    state: State
    faults: list[str]
    #: From the largest group of its CPU model.
    differences: list[Difference]


@dataclass(frozen=True)
class Unread:
    nodes: str
    count: int
    reason: str


@dataclass(frozen=True)
class Audit:
    #: The largest first.
    groups: list[Group]
    unread: str
    unread_reasons: list[Unread]
    #: The configuration that was asked for.
    expected: str | None
    notes: list[str]

    @property
    def exit_code(self) -> int:
        return int(bool(self.unread) or any(g.faults or g.differences for g in self.groups))

    def as_json(self) -> dict[str, object]:
        return {"format": FORMAT, "kind": "mitigauge-audit", **asdict(self)}


class _Kind(NamedTuple):
    model: str
    facts: tuple[tuple[str, str], ...]
    passes: bool


def model_of(state: State) -> str:
    """With its name, since a signature can cover two platforms with different microcode."""
    name, signature = state["cpu"]["name"], state["cpu"]["signature"]
    return (
        " ".join(filter(None, [name, signature and f"({signature})"]))
        or state["architecture"]
        or ""
    )


def facts_of(state: State) -> dict[str, str]:
    """What nodes of one CPU model must share."""
    facts = {
        "kernel": state["kernel"],
        "microcode": ", ".join(state["microcodes"]),
        "BIOS": " ".join(str(part) for part in state["bios"].values() if part),
        "PTI": {True: "on", False: "off", None: None}[state["pti"]],
        **{name: lasting(line) for name, line in state["vulnerabilities"].items()},
    }
    return {name: value for name, value in facts.items() if value}


def audit(fleet: Fleet, expect: str | None, allowed: Sequence[Configuration]) -> Audit:
    alike: dict[int, list[str]] = {}
    for node, state in fleet.states.items():
        alike.setdefault(id(state), []).append(node)
    members: dict[_Kind, list[str]] = {}
    shared: dict[_Kind, State] = {}
    faults: dict[_Kind, list[str]] = {}
    notes: dict[str, None] = {}
    for nodes in alike.values():
        state = fleet.states[nodes[0]]
        found = list(_own_faults(state, allowed))
        if allowed:
            expected = verified(state | {"hostname": None}, allowed)
            found += [fault for fault in expected.faults if fault not in found]
            notes |= dict.fromkeys(expected.notes)
        kind = _Kind(model_of(state), tuple(facts_of(state).items()), not found)
        members.setdefault(kind, []).extend(nodes)
        faults.setdefault(kind, found)
        shared[kind] = _common(shared[kind], state) if kind in shared else state
    # Of two equal groups, the one that passes is the usual one.
    kinds = sorted(members, key=lambda k: (-len(members[k]), not k.passes, min(members[k])))
    usual = {kind.model: kind for kind in reversed(kinds)}
    # A node that does not show its model must not escape the comparison.
    usual[""] = next((kind for kind in kinds if kind.model), usual.get("", _Kind("", (), True)))
    groups = [
        Group(
            fold_nodes(members[k]),
            len(members[k]),
            shared[k],
            faults[k],
            _differences(k, usual[k.model]),
        )
        for k in kinds
    ]
    remarks = [*_unseen(kinds), *_split_signatures(groups), *notes]
    return Audit(groups, fold_nodes(fleet.unread), _reasons(fleet), expect, remarks)


def _own_faults(state: State, allowed: Sequence[Configuration]) -> Iterator[str]:
    # A test boot can look like the finished roll-out, and loses the update at its next reset.
    if not any(each.weakened for each in allowed):
        yield from in_test_boot(state)
    if len(state["microcodes"]) > 1:
        yield f"The CPUs of one node have different microcode: {', '.join(state['microcodes'])}."


def _common(one: State, other: State) -> State:
    common = one.copy()
    for key in ("hostname", "boot_id", "cmdline"):
        if one[key] != other[key]:
            common[key] = None
    if one["cpu"] != other["cpu"]:
        common["cpu"] = one["cpu"] | {"count": None}
    settings = {k: v if other["settings"].get(k) == v else None for k, v in one["settings"].items()}
    return common | {"settings": settings}  # type: ignore[return-value]


def _differences(kind: _Kind, usual: _Kind) -> list[Difference]:
    here, there = ({"CPU": each.model or None, **dict(each.facts)} for each in (kind, usual))
    names = (name for name in {**there, **here} if here.get(name) != there.get(name))
    return [Difference(name, here.get(name), there.get(name)) for name in names]


def _reasons(fleet: Fleet) -> list[Unread]:
    nodes: dict[str, list[str]] = {}
    for node, reason in fleet.unread.items():
        nodes.setdefault(reason, []).append(node)
    ranked = sorted(nodes.items(), key=lambda pair: (-len(pair[1]), pair[0]))
    return [Unread(fold_nodes(own), len(own), reason) for reason, own in ranked]


def _split_signatures(groups: list[Group]) -> Iterator[str]:
    """Models of one signature mostly share their microcode, so a difference is worth a look."""
    revisions: dict[str, dict[str, set[str]]] = {}
    for state in (group.state for group in groups if not group.differences):
        if (signature := state["cpu"]["signature"]) and state["microcode"]:
            own = revisions.setdefault(signature, {})
            own.setdefault(state["microcode"], set()).add(state["cpu"]["name"] or "unnamed")
    for signature, own in revisions.items():
        if len(own) > 1:
            each = "; ".join(f"{key} on {', '.join(sorted(names))}" for key, names in own.items())
            yield (
                f"The models of CPU {signature} have different microcode: {each}. Unless they are "
                "different platforms, some have missed the update."
            )


def _unseen(kinds: list[_Kind]) -> Iterator[str]:
    seen = {name for kind in kinds for name, _ in kind.facts}
    missing = [name for name in _MAIN if name not in seen]
    missing += ["mitigations"] * (seen <= {*_MAIN, "PTI"})
    if kinds and missing:
        yield f"Not compared, because no node shows it: {', '.join(missing)}."
