"""Which nodes may be measured under which name, by the states that they show."""

from mitigauge.attribution.nodes import unlike_nodes
from mitigauge.node.arguments import among, labels, name_of, spelled
from mitigauge.node.schema import State
from mitigauge.node.state.verify import verify
from mitigauge.plan import expectations, hardware
from mitigauge.plan.folder import Folder
from mitigauge.settings.mitigations import catalogue, switching_off, weakening
from mitigauge.settings.production import usual_arguments


def production_boots(
    folder: Folder, side: str, states: dict[str, State], is_manual: bool
) -> tuple[dict[str, State], dict[str, str]]:
    """The states that can stand for their node's production boot; and why others cannot be used."""
    good, refused, before = {}, {}, folder.production_states()
    wanted = [folder.booted(label) for label in folder.plan.labels]
    # Nobody will reboot a node that is not in production, so it is refused with the reason.
    must_be_usual = folder.plan.only_takes_turns and wanted[0].name == "production"
    for node, state in states.items():
        if why := hardware.why_unfit(folder.site, wanted, state):
            refused[node] = why
        elif (side or must_be_usual) and (label := labels(state["cmdline"])):
            refused[node] = f"It was booted as {label[0]}. Reboot it as usual."
        elif (
            side == "after"
            and node in before
            and (why := _unfit(folder, node, before[node], state))
        ):
            refused[node] = why
        elif side:
            good[node] = state
        elif is_manual and not must_be_usual:
            rules = (_weakening, _missing, _has_update, _other_boot)
            if not any(rule(folder, state) for rule in rules):
                good[node] = state
        elif words := _weakening(folder, state):
            refused[node] = (
                f"Its production boot has {' '.join(words)}. Reboot it; or, if that is how the "
                "site runs, add them to boot.production_arguments."
            )
        elif words := _missing(folder, state):
            refused[node] = (
                f"boot.production_arguments has {' '.join(words)}, and its production boot has "
                "not. Correct the site file, or leave this node out."
            )
        elif words := _lacking(folder, state):
            refused[node] = (
                f"boot.base_arguments has {' '.join(words)}, and its production boot has not, so "
                "production would be weakened. Take that out, and install the bundle again."
            )
        else:
            good[node] = state
    if folder.plan.attribute:
        refused |= unlike_nodes(good, before)
    return {node: state for node, state in good.items() if node not in refused}, refused


def nodes_in(folder: Folder, label: str, states: dict[str, State]) -> list[str]:
    """The nodes that a person has booted into a configuration."""
    known = folder.production_states(label)
    return [n for n, state in states.items() if not faults(folder, label, state, known.get(n))]


def faults(folder: Folder, label: str, state: State, production: State | None) -> list[str]:
    """Why a node that a person booted is not in a configuration."""
    planned, boot = folder.plan.configuration(label), folder.booted(label)
    if planned.boots == "production" and production is None:
        return ["It has not been seen in its production boot."]
    if expectations.is_like_production(boot) and (other := _other_boot(folder, state)):
        return [f"It is in {other}."]
    return verify(state, expectations.of_node(planned, boot, production)).faults


def _other_boot(folder: Folder, state: State) -> str | None:
    """The configuration with a kernel or arguments of its own that a state is in, if any."""
    for label in folder.plan.labels:
        is_own = not expectations.is_like_production(folder.booted(label))
        if is_own and not faults(folder, label, state, None):
            return label
    return None


def _words(state: State) -> list[str]:
    return (state["cmdline"] or "").split()


def _weakening(folder: Folder, state: State) -> list[str]:
    """Only what is surely off: a site may well run with `tsx=on` or `spectre_v2=retpoline`."""
    usual = usual_arguments(folder.site.boot)
    return [word for word in switching_off(_words(state)) if spelled(word) not in usual]


def _missing(folder: Folder, state: State) -> list[str]:
    declared = folder.site.boot.production_arguments
    return [word for word in declared if not among(state["cmdline"], [word])]


def _lacking(folder: Folder, state: State) -> list[str]:
    added = weakening(folder.site.boot.base_arguments)
    return [word for word in added if not among(state["cmdline"], [word])]


def _has_update(folder: Folder, state: State) -> bool:
    site, seen = folder.site, (state["cpu"]["signature"], state["microcode"])
    tried = any(folder.booted(label).microcode == "new" for label in folder.plan.labels)
    return tried and seen in [(row.cpu, row.new) for row in site.microcode]


def _unfit(folder: Folder, node: str, before: State, after: State) -> str | None:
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
    if folder.plan.bios_setting:
        is_rebooted = before["boot_id"] != after["boot_id"]
        return None if is_rebooted else "Change the setting, reboot it, and run this command again."
    return (
        "Its BIOS, microcode, kernel, mitigations and settings are as they were before. "
        "Apply the update, reboot it, and run this command again. A BIOS setting that Linux "
        "cannot see must be named at --flash before, with --bios-setting."
    )
