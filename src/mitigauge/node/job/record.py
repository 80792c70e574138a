"""The record: all that one job measured, with the state before and after."""

import os
import time
from typing import Any, Dict, List, Sequence

from mitigauge import __version__
from mitigauge.node.schema import Heading, Measurement, Record

FORMAT = 1


def new_record(heading: Heading) -> Record:
    """`heading` says whose record it is. It counts as failed until the job says otherwise."""
    return {
        "format": FORMAT,
        "kind": "mitigauge-record",
        "mitigauge": __version__,
        **heading,
        "job": os.environ.get("SLURM_JOB_ID"),
        "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "seconds": 0.0,
        "status": "failed",
        "reason": None,
        "emulated": False,
        "virtual": False,
        "nodes": {},
        "measurements": [],
    }


def unmeasured(
    order: Dict[str, Any], unit: Sequence[str], controls: Sequence[str], status: str, reason: str
) -> Measurement:
    """A measurement that has no runs."""
    return {
        "benchmark": order["benchmark"],
        "node": "+".join(unit),
        "nodes": list(unit),
        "boot": None,
        "control": unit[0] in controls,
        "parameters": order["parameters"],
        "status": status,
        "reason": reason,
        "work": {},
        "facts": {},
        "warnings": [],
        "warmups": [],
        "runs": [],
    }


def give_up(
    record: Record, orders: List[Any], controls: Sequence[str], status: str, reason: str
) -> None:
    """Says of each thing asked for that it would end this way again."""
    measurements = [
        unmeasured(order, unit, controls, status, reason)
        for order in orders
        for unit in order["units"]
    ]
    record.update({"status": status, "reason": reason, "measurements": measurements})
