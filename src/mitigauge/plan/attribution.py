"""Adds the configurations of an attribution to its plan, once the switches are known."""

from collections.abc import Mapping

from mitigauge.attribution import switches
from mitigauge.node.schema import Expectation, State
from mitigauge.plan.plan import Plan, PlannedConfiguration, shuffled
from mitigauge.store.findings import Findings


def completed(plan: Plan, findings: Findings, production: State, seen: Mapping[str, State]) -> Plan:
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
