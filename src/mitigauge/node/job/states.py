"""A job that reads each node's state and, when asked, what the preflight wants to know."""

from mitigauge.node.files import write_json
from mitigauge.node.job.coordinator import assemble
from mitigauge.node.schema import StateJobSpec


def run(spec: StateJobSpec) -> int:
    with assemble(spec) as coordinator:
        answer = {"states": coordinator.ask("state")}
        if spec.get("health_check"):
            coordinator.ask("check_health", command=spec["health_check"])
        if spec.get("inspect"):
            answer["inspections"] = coordinator.ask("inspect", wanted=spec["inspect"])
        if spec.get("look_for"):
            answer["facts"] = coordinator.ask("facts", names=spec["look_for"])
    write_json(spec["answer"], answer)
    return 0
