"""Boots one node with each switch before an attribution's rounds, and completes the plan."""

import time
from collections.abc import Mapping
from typing import cast

from mitigauge.attribution import switches
from mitigauge.attribution.grouping import Grouping
from mitigauge.attribution.nodes import why_not_attributable
from mitigauge.campaign import expectations
from mitigauge.campaign.session import Session
from mitigauge.errors import InputError, MeasurementError
from mitigauge.jobs.states import read_states
from mitigauge.node.schema import Expectation, State
from mitigauge.node.slurm.drains import is_lost
from mitigauge.node.state.verify import verify
from mitigauge.settings.configurations import switched
from mitigauge.store.findings import Findings
from mitigauge.store.plan import Plan, PlannedConfiguration, shuffled
from mitigauge.switch.bundle.slurmconf import SLURM_CONFIG
from mitigauge.switch.methods import switch_of

_ATTEMPTS = 2


def discover_switches(session: Session, until: float | None) -> bool:
    """Try the switches and complete the plan.

    Return False if `until`, the last moment to begin a boot, came first.
    """
    folder = session.folder
    states = folder.production_states()
    production = next(iter(states.values()))
    if why := why_not_attributable(production):
        raise InputError(f"{next(iter(states))}: {why}")
    scouted = folder.events("scouted")
    seen = {event["configuration"]: cast(State, event["state"]) for event in scouted}
    while boot := Grouping(production, seen).next_boot():
        if until is not None and time.time() > until:
            session.tell("stopped", "The deadline came before every switch had been tried.")
            return False
        session.observer.stage(f"Trying the switches: {boot}")
        seen[boot] = _state_in(session, boot, states)
        off = ", ".join(switches.effect(production, seen[boot]).off) or "nothing"
        session.tell("scouted", f"{boot} switches off {off}.", configuration=boot, state=seen[boot])
    findings = Grouping(production, seen).findings()
    for note in findings.notes:
        session.observer.say(note.text)
    if not findings.total.mitigations:
        raise InputError("No mitigation goes off on these nodes, so there is nothing to attribute.")
    folder.save(completed(folder.plan, findings, production, seen))
    return True


def _state_in(session: Session, boot: str, states: dict[str, State]) -> State:
    """Boot a node with a switch, and return its state.

    This raises if the boot went wrong, which must never pass for a switch that does nothing.
    """
    configuration, troubles = switched(boot), []
    known = session.queue.nodes(list(states))
    constraints = [switch_of(session.folder.site).constraint(f) for f in configuration.features]
    needed = set(filter(None, constraints))
    able = [name for name, n in known.items() if n.available.issuperset(needed)]
    if not able:
        raise InputError(f"Slurm has no feature {configuration.features[0]}. {SLURM_CONFIG}")
    able = [name for name in able if not is_lost(known[name])] or able
    for attempt in range(_ATTEMPTS):
        node = able[attempt % len(able)]
        if failures := session.boot(configuration.features[attempt], [node]):
            troubles += [f"{name}: {why}" for name, why in failures.items()]
            continue
        found = read_states(session.queue, session.space, [node], constraints[attempt])
        if (state := found.states.get(node)) is None:
            troubles.append(f"{node}: {found.silent[node]}")
            continue
        # Any change in the lines is what is being learnt. All else must be as in production.
        changed = switches.changed_from(states[node], state)
        wanted = expectations.of_switched_boot(states[node], configuration, changed)
        if not (faults := verify(state, wanted).faults):
            return state
        troubles += faults
    raise MeasurementError(
        "\n".join(dict.fromkeys([f"{boot} could not be tried.", *troubles]))
        + "\nSee that the nodes have the current bundle (mitigauge site check --attribute), "
        "then carry on with --resume."
    )


def completed(plan: Plan, findings: Findings, production: State, seen: Mapping[str, State]) -> Plan:
    """Return an attribution's plan with a configuration for each switch that was found."""
    added = [
        PlannedConfiguration(
            name=part.configuration,
            kernel="",
            label=part.configuration,
            boots=part.configuration,
            description=f"Production without {part.title}",
            expectation={"configuration": part.configuration},
        )
        for part in findings.parts
    ]
    planned = []
    for each in (*plan.configurations, *added):
        if each.boots in seen:
            changed: Expectation = {"changed": switches.changed_from(production, seen[each.boots])}
            each = each.model_copy(update={"expectation": each.expectation | changed})
        planned.append(each)
    order = shuffled([each.label for each in planned], plan.rounds, plan.seed)
    return plan.model_copy(
        update={"configurations": tuple(planned), "order": order, "findings": findings}
    )
