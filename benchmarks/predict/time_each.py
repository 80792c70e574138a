"""Times a calibration benchmark or a program with the checks' own code, and writes records.

As a program, it times each name that it reads, and prints the measurement.
"""

import json
import os
import sys
from pathlib import Path

from mitigauge.node.files import write_json
from mitigauge.node.job.record import new_record
from mitigauge.node.job.task import measure as measure_order
from mitigauge.node.state import read_state
from mitigauge.paths import DATA


def calibration(scale: int) -> dict[str, tuple[str, dict, dict]]:
    """For each benchmark: its check, its sizes and its parameters. Runs are short and many."""
    walks = {"0mib": 0, "64kib": 1 / 16, "256kib": 1 / 4, "1mib": 1, "4mib": 4, "16mib": 16}
    return {
        "syscall": ("syscall", {"calls": 10_000 * scale}, {}),
        "syscall_files": ("syscall_files", {"passes": 600 * scale}, {}),
        "page_fault": ("page_fault", {"pages": 1024, "passes": 2 * scale}, {}),
        "context_switch_processes": (
            "context_switch",
            {"round_trips": 300 * scale},
            {"between": "processes"},
        ),
        "cpu_integer": ("cpu", {"primes_below": 150_000 * scale}, {"kind": "integer"}),
        "cpu_float": ("cpu", {"products": 10 * scale**2}, {"kind": "float"}),
        "cpu_compression": ("cpu", {"pieces": 1}, {"kind": "compression"}),
        "cpu_encryption": ("cpu", {"cipher_passes": 32 * scale}, {"kind": "encryption"}),
        "cpu_nbody": ("cpu", {"steps": 3 * scale**2}, {"kind": "nbody"}),
    } | {
        f"working_set_4k_{size}": (
            "working_set",
            {"touches": 200_000 * scale},
            {"pages": "4k", "mib": mib},
        )
        for size, mib in walks.items()
    }


def measure(folder: Path, name: str) -> dict:
    plan = json.loads((folder / "plan.json").read_text())
    if name in plan["programs"]:
        program, sizes, parameters = DATA / "checks/src/application/application_runs.py", {}, {}
        places = {key: str(folder / key) for key in ("failed", "notes")}
        inputs, runs = plan["applications"][name] | places, 1
    else:
        check, sizes, parameters = plan["calibration"][name]
        program, inputs, runs = folder / "micro" / f"{check}_runs.py", {}, 2
    order = {"benchmark": name, "program": str(program), "version": 1, "placement": "node"}
    order |= {"sizes": sizes, "parameters": parameters, "inputs": inputs, "runs": runs}
    order |= {"warmups": 0, "scratch": None, "mpi": {}}
    found = measure_order(order, os.uname().nodename, read_state())
    if found["status"] != "ok":
        sys.exit(found["reason"])
    return found | {"benchmark": name}


def write_record(campaign: Path, configuration: str, boot: str, measurements: list[dict]) -> None:
    state, name = read_state(), os.urandom(8).hex()
    node = state["hostname"]
    record = new_record({"id": name, "configuration": configuration}) | {
        "status": "ok",
        "emulated": state["emulated"],
        "nodes": {node: {"before": state}},
        "measurements": [each | {"node": node, "boot": boot} for each in measurements],
    }
    (campaign / "records").mkdir(parents=True, exist_ok=True)
    write_json(str(campaign / "records" / f"{name}.json"), record)


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(measure(Path(sys.argv[1]), line.strip())), flush=True)
