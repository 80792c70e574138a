"""Which nodes may be measured under which name, judged from the states that a survey found."""

from typing import Any, cast

from mitigauge.attribution.nodes import unlike_nodes
from mitigauge.node.arguments import among, labels, name_of, spelled
from mitigauge.node.schema import State
from mitigauge.node.state.verify import verify
from mitigauge.plan import expectations
from mitigauge.plan.draft import booted
from mitigauge.plan.folder import Folder
from mitigauge.plan.plan import Side
from mitigauge.settings.mitigations import catalogue, switching_off, weakening

Json = dict[str, Any]


def normal_boots(
    folder: Folder, side: str, states: dict[str, Json], by_hand: bool
) -> tuple[dict[str, Json], dict[str, str]]:
    """The states that can stand for their node's normal boot; and why others cannot be used."""
    normal, refused, before = {}, {}, folder.references()
    for node, state in states.items():
        if side and (label := labels(state["cmdline"])):
            refused[node] = f"It was booted as {label[0]}. Reboot it as usual."
        elif (
            side == "after"
            and node in before
            and (why := _unfit(folder, node, before[node], state))
        ):
            refused[node] = why
        elif side:
            normal[node] = state
        elif by_hand:
            if not any(rule(folder, state) for rule in (_weakening, _has_update, _other_boot)):
                normal[node] = state
        elif words := _weakening(folder, state):
            refused[node] = (
                f"Its normal boot has {' '.join(words)}. Reboot it; or, if that is how the site "
                "runs, add them to boot.base_arguments."
            )
        elif words := _lacking(folder, state):
            refused[node] = (
                f"boot.base_arguments has {' '.join(words)}, and its normal boot has not, so "
                "production would be weakened. Take that out, and install the bundle again."
            )
        else:
            normal[node] = state
    if folder.plan.attribute:
        refused |= unlike_nodes(cast(dict[str, State], normal), cast(dict[str, State], before))
    return {node: state for node, state in normal.items() if node not in refused}, refused


def nodes_in(folder: Folder, side: Side, states: dict[str, Json]) -> list[str]:
    """The nodes that a person has booted into a configuration."""
    known = folder.references(side.name)
    return [
        node for node, state in states.items() if not faults(folder, side, state, known.get(node))
    ]


def faults(folder: Folder, side: Side, state: Json, reference: Json | None) -> list[str]:
    """Why a node that a person booted is not in a configuration."""
    configuration = booted(folder.site, side)
    if side.boots == "production" and reference is None:
        return ["It has not been seen in its normal boot."]
    if expectations.is_normal_kind(configuration) and (other := _other_boot(folder, state)):
        return [f"It is in {other}."]
    return verify(state, expectations.of_node(side, configuration, reference)).faults  # type: ignore[arg-type]


def _other_boot(folder: Folder, state: Json) -> str | None:
    """The configuration with a kernel or arguments of its own that a state is in, if any."""
    for side in folder.plan.configurations:
        configuration = booted(folder.site, side)
        expectation = expectations.of_node(side, configuration, None)
        if not expectations.is_normal_kind(configuration) and not verify(state, expectation).faults:  # type: ignore[arg-type]
            return side.label
    return None


def _words(state: Json) -> list[str]:
    return str(state["cmdline"] or "").split()


def _weakening(folder: Folder, state: Json) -> list[str]:
    """Only what is surely off: a site may well run with `tsx=on` or `spectre_v2=retpoline`."""
    usual = set(map(spelled, folder.site.boot.base_arguments))
    return [word for word in switching_off(_words(state)) if spelled(word) not in usual]


def _lacking(folder: Folder, state: Json) -> list[str]:
    added = weakening(folder.site.boot.base_arguments)
    return [word for word in added if not among(state["cmdline"], [word])]


def _has_update(folder: Folder, state: Json) -> bool:
    site, seen = folder.site, (state["cpu"]["signature"], state["microcode"])
    tried = any(booted(site, side).microcode == "new" for side in folder.plan.configurations)
    return tried and seen in [(row.cpu, row.new) for row in site.microcode]


def _unfit(folder: Folder, node: str, before: Json, after: Json) -> str | None:
    # Letting Linux load microcode is one way of applying an update.
    loader = catalogue().microcode
    was, now = (
        {spelled(word) for word in weakening(_words(state)) if name_of(word) not in loader}
        for state in (before, after)
    )
    if was != now:
        return (
            f"Only one of its boots before and after has {' '.join(sorted(was ^ now))}, whose "
            "cost would pass for the update's. Boot it with the arguments that it had before."
        )
    changed = expectations.what_an_update_changed(before, after)
    if node in folder.plan.controls:
        return f"It is a control, yet its {', '.join(changed)} changed." if changed else None
    if changed:
        return None
    return (
        "Its BIOS, microcode, kernel, mitigations and settings are as they were before. "
        "Apply the update, reboot it, and run this command again."
    )
