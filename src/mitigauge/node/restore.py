"""The restoring job. It needs no driver: it verifies the normal boot, and drains what fails."""

import subprocess
from typing import Any, Dict, List

from mitigauge.node.arguments import among, labels
from mitigauge.node.files import write_json
from mitigauge.node.job.coordinator import assemble, slurm_program
from mitigauge.node.schema import State
from mitigauge.node.state.verify import verify, verify_production

Json = Dict[str, Any]


def faults(node: str, state: State, spec: Json) -> List[str]:
    """Against the node's state before the campaign where there is one, and its command line."""
    expectation = spec["expectations"].get(node, {"configuration": "production"})
    left = among(state["cmdline"], spec["weakening"]) + labels(state["cmdline"])
    found = verify(state, expectation).faults
    if node not in spec["expectations"] and spec["normally_protected"]:
        found += verify_production(state).faults
    if left:
        found.append(f"{node} is not in production: it was booted with {' '.join(left)}.")
    return found


def run(spec: Json) -> int:
    # A job that an absent driver left waiting would weaken the node again.
    subprocess.call([slurm_program(spec, "scancel"), *spec["cancel"]])
    with assemble(spec) as crew:
        states = crew.ask("state")
    answer = {}
    for node, state in states.items():
        found = faults(node, state, spec)
        drain = ["update", f"NodeName={node}", "State=DRAIN", f"Reason={spec['drain_reason']}"]
        drained = bool(found) and subprocess.call([slurm_program(spec, "scontrol"), *drain]) == 0
        answer[node] = {"state": state, "faults": found, "drained": drained}
    write_json(spec["answer"], answer)
    return int(any(node["faults"] for node in answer.values()))
