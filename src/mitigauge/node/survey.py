"""A job that only looks: each node's state and, when asked, what the preflight wants to know."""

from typing import Any, Dict

from mitigauge.node.files import write_json
from mitigauge.node.job.coordinator import assemble


def run(spec: Dict[str, Any]) -> int:
    with assemble(spec) as crew:
        answer = {"states": crew.ask("state")}
        if spec.get("inspect"):
            answer["inspections"] = crew.ask("inspect", wanted=spec["inspect"])
    write_json(spec["answer"], answer)
    return 0
