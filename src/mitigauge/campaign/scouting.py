"""Before an attribution's first round: boots one node with each switch, to see what it does."""

import time
from typing import cast

from mitigauge.attribution import switches
from mitigauge.attribution.grouping import Grouping
from mitigauge.attribution.nodes import why_not_attributable
from mitigauge.cluster.finding import SLURM_CONFIG
from mitigauge.cluster.survey import survey
from mitigauge.cluster.tenancy import Tenancy
from mitigauge.errors import InputError, MeasurementError
from mitigauge.node.schema import State
from mitigauge.node.state.verify import verify
from mitigauge.plan import attribution, expectations
from mitigauge.settings.configurations import switched
from mitigauge.slurm.drains import is_lost

_ATTEMPTS = 2


def scout(tenancy: Tenancy, until: float | None) -> bool:
    """Completes the plan. False if `until`, the last moment to begin a boot, came first."""
    folder = tenancy.folder
    references = cast(dict[str, State], folder.references())
    production = next(iter(references.values()))
    if why := why_not_attributable(production):
        raise InputError(f"{next(iter(references))}: {why}")
    seen = {event["configuration"]: event["state"] for event in folder.events("scouted")}
    while boot := Grouping(production, seen).next_boot():
        if until is not None and time.time() > until:
            folder.log("stopped", why := "The deadline came before every switch had been tried.")
            tenancy.observer.say(why)
            return False
        tenancy.observer.stage(f"Trying the switches: {boot}")
        seen[boot] = _state_in(tenancy, boot, references)
        off = ", ".join(switches.effect(production, seen[boot]).off) or "nothing"
        text = f"{boot} switches off {off}."
        folder.log("scouted", text, configuration=boot, state=seen[boot])
        tenancy.observer.say(text)
    findings = Grouping(production, seen).findings()
    for note in findings.notes:
        tenancy.observer.say(note.text)
    if not findings.total.mitigations:
        raise InputError("No mitigation goes off on these nodes, so there is nothing to attribute.")
    folder.save(attribution.completed(folder.plan, findings, production, seen))
    return True


def _state_in(tenancy: Tenancy, boot: str, references: dict[str, State]) -> State:
    """A boot that went wrong must never pass for a switch that does nothing."""
    configuration, troubles = switched(boot), []
    known = tenancy.queue.nodes(list(references))
    able = [name for name, n in known.items() if n.available.issuperset(configuration.features)]
    if not able:
        raise InputError(f"Slurm has no feature {configuration.features[0]}. {SLURM_CONFIG}")
    able = [name for name in able if not is_lost(known[name])] or able
    for attempt in range(_ATTEMPTS):
        node = able[attempt % len(able)]
        found = survey(tenancy.queue, tenancy.space, [node], configuration.features[attempt])
        if (state := found.states.get(node)) is None:
            troubles.append(f"{node}: {found.silent[node]}")
            continue
        # Any change in the lines is what is being learnt. All else must be as in production.
        changed = switches.changed_from(references[node], cast(State, state))
        wanted = expectations.of_switched_boot({**references[node]}, configuration, {**changed})
        if not (faults := verify(state, wanted).faults):  # type: ignore[arg-type]
            return cast(State, state)
        troubles += faults
    raise MeasurementError(
        "\n".join(dict.fromkeys([f"{boot} could not be tried.", *troubles]))
        + "\nSee that the nodes have the current bundle (mitigauge site check --attribute), "
        "then carry on with --resume."
    )
