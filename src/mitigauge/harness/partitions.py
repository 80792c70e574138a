"""Turns a site and its configurations into ReFrame's configuration."""

import math
from functools import cache
from typing import Any

from mitigauge.cluster.slurm import access
from mitigauge.harness import launch, modules, scheduler
from mitigauge.harness.assignment import SYSTEM, Assignment, assignment
from mitigauge.harness.topology import processor
from mitigauge.plan.plan import Side


@cache
def configuration() -> dict[str, Any]:
    given = assignment()
    if given.step:
        launch.end_with_driver(given.site)
    system = {
        "name": SYSTEM,
        "descr": given.site.name or "this machine",
        "hostnames": [".*"],
        "modules_system": modules.SYSTEMS[given.site.modules.system],
        "prefix": str(given.prefix),
        "max_local_jobs": 1,
        "partitions": [_partition(given, name, side) for name, side in given.partitions.items()],
    }
    general = {
        # The scheduler orders a round's jobs, so it must be handed them all in one pass.
        "pipeline_timeout": None,
        # The schedulers do the waiting themselves.
        "poll_rate_min": 20,
        "poll_rate_max": 20,
        "report_file": str(given.prefix / "run-report.json"),
        # Compute nodes may have modules that the login node lacks.
        "resolve_module_conflicts": False,
        # To look at a partition's processor, ReFrame would reboot a node.
        "remote_detect": False,
    }
    return {"systems": [system], "general": [general]}


def _partition(given: Assignment, name: str, side: Side) -> dict[str, Any]:
    site, feature = given.site, given.feature(side)
    partition = {
        "name": name,
        "descr": side.description,
        "scheduler": "local" if site.is_local else scheduler.NAME,
        "launcher": "local",
        "environs": ["builtin"],
        "prepare_cmds": [modules.BEFORE_LOADING],
        "max_jobs": 1 if site.is_local else 1_000_000,
        "processor": processor(),
    }
    if site.is_local:
        return partition
    return partition | {
        "access": access(site, feature),
        "time_limit": f"{math.ceil(site.limits.job_minutes)}m",
    }
