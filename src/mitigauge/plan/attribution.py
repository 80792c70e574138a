"""Adds the configurations of an attribution to its plan, once the switches are known."""

from collections.abc import Mapping

from mitigauge.attribution import switches
from mitigauge.node.schema import State
from mitigauge.plan.plan import Plan, Side, shuffled
from mitigauge.store.findings import Findings


def completed(plan: Plan, findings: Findings, production: State, seen: Mapping[str, State]) -> Plan:
    added = [
        Side(
            name=part.configuration,
            kernel="",
            label=part.configuration,
            boots=part.configuration,
            description=f"Production without {part.title}",
            expectation={"configuration": part.configuration},
        )
        for part in findings.parts
    ]
    sides = []
    for side in (*plan.configurations, *added):
        if side.boots in seen:
            changed = {"changed": switches.changed_from(production, seen[side.boots])}
            side = side.model_copy(update={"expectation": side.expectation | changed})
        sides.append(side)
    order = shuffled([side.label for side in sides], plan.rounds, plan.seed)
    return plan.model_copy(
        update={"configurations": tuple(sides), "order": order, "findings": findings}
    )
