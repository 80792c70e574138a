"""Turns a site and its configurations into ReFrame's configuration."""

import math
import secrets
from functools import cache

from mitigauge.campaign.launch import end_with_parent
from mitigauge.harness import context, launcher, modules, scheduler
from mitigauge.harness.suite.settings import COMPILERS, GPUS
from mitigauge.harness.topology import processor
from mitigauge.jobs.options import access
from mitigauge.switch.methods import switch_of


@cache
def configuration() -> dict[str, list[dict[str, object]]]:
    site = context.folder().site
    if context.given_step():
        end_with_parent(site)
    # For ReFrame's stage, output and logs.
    prefix = context.folder().work / "reframe" / secrets.token_hex(4)
    cpus = processor(site, context.folder().plan.nodes)
    system: dict[str, object] = {
        "name": context.SYSTEM,
        "descr": site.name or "this machine",
        "hostnames": [".*"],
        "modules_system": modules.SYSTEMS[site.modules.system],
        "prefix": str(prefix),
        "max_local_jobs": 1,
        "partitions": [
            _partition(*each) | {"processor": cpus} for each in context.partitions().items()
        ],
    }
    general: dict[str, object] = {
        # The scheduler orders a round's jobs, so it must be handed them all in one pass.
        "pipeline_timeout": None,
        # The schedulers do the waiting themselves.
        "poll_rate_min": 20,
        "poll_rate_max": 20,
        "report_file": str(prefix / "run-report.json"),
        # Compute nodes may have modules that the login node lacks.
        "resolve_module_conflicts": False,
        # To look at a partition's processor, ReFrame would reboot a node.
        "remote_detect": False,
    }
    builtin: dict[str, object] = {
        "name": "builtin",
        "target_systems": [context.SYSTEM],
        **COMPILERS,
    }
    return {"systems": [system], "environments": [builtin], "general": [general]}


def _partition(name: str, label: str) -> dict[str, object]:
    site = context.folder().site
    partition: dict[str, object] = {
        "name": name,
        "descr": context.folder().plan.configuration(label).description,
        "scheduler": "local" if site.is_local else scheduler.NAME,
        "launcher": launcher.NAME,
        "resources": [GPUS],
        "environs": ["builtin"],
        "prepare_cmds": [modules.BEFORE_LOADING],
        "max_jobs": 1 if site.is_local else 1_000_000,
    }
    if site.is_local:
        return partition
    return partition | {
        "access": access(site, switch_of(site).constraint(context.feature_of(label))),
        "time_limit": f"{math.ceil(site.limits.job_minutes)}m",
    }
