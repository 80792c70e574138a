"""Describes a site to ReFrame: a partition for each configuration, and the nodes' processor."""

import math
import secrets
import shlex
from collections.abc import Collection
from functools import cache
from typing import Any

from reframe.core.backends import register_launcher
from reframe.core.launchers import JobLauncher
from reframe.utility.cpuinfo import cpuinfo

from mitigauge.errors import InputError
from mitigauge.harness import context, internals
from mitigauge.jobs.options import access
from mitigauge.node.job.task import MODULE_ERROR
from mitigauge.node.slurm.client import Slurm
from mitigauge.settings.site import Site
from mitigauge.settings.values import expand_nodes
from mitigauge.switch.methods import switch_of

#: The names under which ReFrame knows bare.BootOrderScheduler and SiteLauncher.
SCHEDULER, LAUNCHER = "mitigauge-slurm", "mitigauge"
#: ReFrame's name for each value of modules.system.
MODULE_SYSTEMS = {"none": "nomod", "lmod": "lmod", "tmod": "envmod"}
#: ReFrame's built-in settings know a C compiler only, and no GPUs.
COMPILERS = {"cc": "cc", "cxx": "c++", "ftn": "gfortran"}
GPUS = {"name": internals.GPU_RESOURCE, "options": ["--gres=gpu:{num_gpus_per_node}"]}

#: ReFrame's scripts go on when a `module load` fails. These lines around the loads hand its message
#: to the job, which records it. A build's script has a trap of ReFrame's, which stops it.
BEFORE_MODULES = (
    f"""[ -n "$(trap -p ERR)" ] || trap 'export {MODULE_ERROR}="$(tail -c 2000 rfm_job.err)"' ERR"""
)
AFTER_MODULES = "trap - ERR"


@cache
def configuration() -> dict[str, list[dict[str, object]]]:
    """Return ReFrame's `site_configuration` for the campaign of this process."""
    site = context.folder().site
    # ReFrame's stage, output and logs go here.
    prefix = context.folder().work / "reframe" / secrets.token_hex(4)
    cpus = processor(site, context.folder().plan.nodes)
    system: dict[str, object] = {
        "name": context.SYSTEM,
        "descr": site.name or "this machine",
        "hostnames": [".*"],
        "modules_system": MODULE_SYSTEMS[site.modules.system],
        "prefix": str(prefix),
        "max_local_jobs": 1,
        "partitions": [
            _partition(*each) | {"processor": cpus} for each in context.partitions().items()
        ],
    }
    general: dict[str, object] = {
        # The scheduler orders a round's jobs, so it must be handed them all in one pass.
        "pipeline_timeout": None,
        # The dispatcher does the waiting.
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
        "scheduler": "local" if site.is_local else SCHEDULER,
        "launcher": LAUNCHER,
        "resources": [GPUS],
        "environs": ["builtin"],
        "prepare_cmds": [BEFORE_MODULES],
        "max_jobs": 1 if site.is_local else 1_000_000,
    }
    if site.is_local:
        return partition
    return partition | {
        "access": access(site, switch_of(site).constraint(context.feature_of(label))),
        "time_limit": f"{math.ceil(site.limits.job_minutes)}m",
    }


def processor(site: Site, among: Collection[str]) -> object:
    """Describe the smallest of these nodes without a job, so that work sized by it fits all.

    The description is empty if Slurm cannot be asked.
    """
    if site.is_local:
        return dict(cpuinfo())
    try:
        listed = Slurm(site.slurm.bin).call(
            "sinfo", "--noheader", "--all", "--exact", "-o%N %X %Y %Z"
        )
    except InputError:  # Listing the checks needs no Slurm, and a run reports this by itself.
        return {}
    rows, ours = map(str.split, listed.splitlines()), set(among)
    shapes = [
        [int(number) for number in shape]
        for nodes, *shape in (row for row in rows if len(row) == 4)
        if all(map(str.isdigit, shape)) and ours.intersection(expand_nodes(nodes))
    ]
    found = [
        {
            "num_cpus": sockets * cores * threads,
            "num_cpus_per_core": threads,
            "num_cpus_per_socket": cores * threads,
            "num_sockets": sockets,
        }
        for sockets, cores, threads in shapes
    ]
    return min(found, key=lambda each: each["num_cpus"], default={})


@register_launcher(LAUNCHER)
class SiteLauncher(JobLauncher):  # type: ignore[misc]
    """Starts ranks as [mpi] in the site file says, where the site gives no ReFrame settings."""

    def command(self, job: Any) -> list[str]:
        site, tasks = context.folder().site, job.num_tasks or 1
        if tasks == 1 and not self.options:
            return []
        if site.mpi.launcher == "srun" and not site.is_local:
            words = ["srun", "--kill-on-bad-exit=1"]
            if site.mpi.flavour:
                words.append(f"--mpi={site.mpi.flavour}")
            if job.num_cpus_per_task:
                words.append(f"--cpus-per-task={job.num_cpus_per_task}")
        else:
            words = ["env", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"]
            words += ["mpirun", "-np", str(tasks), "--oversubscribe"]
            if job.num_tasks_per_node:
                words += ["--map-by", f"ppr:{job.num_tasks_per_node}:node"]
            # Open MPI would bind all the threads of a rank to one core.
            if (job.num_cpus_per_task or 1) > 1:
                words += ["--bind-to", "none"]
        return [shlex.quote(word) for word in (*words, *site.mpi.options)]
