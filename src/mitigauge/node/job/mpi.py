"""Builds the command that starts MPI ranks from inside a task."""

import os
from typing import List, NamedTuple, Optional, Sequence

from mitigauge.node.schema import Mpi


class RankShape(NamedTuple):
    """Says what an application asks for besides its ranks."""

    threads: int
    gpus_per_node: int


def launcher(
    site: Mpi,
    ranks: int,
    nodes: List[str],
    cores: List[int],
    shape: Optional[RankShape] = None,
    variables: Sequence[str] = (),
) -> List[str]:
    """Return the launcher's words. `variables` names those that must reach every rank."""
    each, physical = -(-ranks // len(nodes)), physical_cores(cores)
    threads = shape.threads if shape else 1
    bind = each * threads <= physical
    if site["launcher"] == "srun" and "SLURM_JOB_ID" in os.environ:
        # Slurm may count a core's hardware threads as CPUs, or be told of fewer cores than exist.
        cpus_a_core = int(os.environ.get("SLURM_CPUS_ON_NODE", len(cores))) // physical
        bind = bind and each * threads <= int(os.environ.get("SLURM_CPUS_ON_NODE", physical))
        command = _srun(site, ranks, nodes, each, bind)
        if shape and bind:
            command.append(f"--cpus-per-task={threads * max(1, cpus_a_core)}")
        if shape and shape.gpus_per_node:
            command.append(f"--gres=gpu:{shape.gpus_per_node}")
    else:
        command = _mpirun(ranks, nodes, each, bind, crowded=each * threads > len(cores))
        if shape:
            mapping = f"ppr:{each}:node"
            command += ["--map-by", f"{mapping}:PE={threads}" if bind else mapping]
        elif len(nodes) > 1:
            command += ["--map-by", "node"]
        command += [word for name in dict.fromkeys(variables) for word in ("-x", name)]
    return command + list(site["options"])


def physical_cores(cpus: List[int]) -> int:
    siblings = set()
    for cpu in cpus:
        try:
            with open(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") as file:
                siblings.add(file.read())
        except OSError:
            siblings.add(str(cpu))
    return len(siblings)


def _without(names: List[str]) -> List[str]:
    return ["env"] + [word for name in names for word in ("-u", name)]


def _srun(site: Mpi, ranks: int, nodes: List[str], each: int, bind: bool) -> List[str]:
    # The task is itself a step of one task a node, and srun would inherit that shape.
    kept = ("SLURM_JOB_ID", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTER_NAME")
    inherited = [name for name in os.environ if name.startswith("SLURM_") and name not in kept]
    return [
        *_without(inherited),
        "SLURM_OVERLAP=1",
        "srun",
        f"--ntasks={ranks}",
        f"--nodes={len(nodes)}",
        f"--ntasks-per-node={each}",
        f"--nodelist={','.join(nodes)}",
        "--kill-on-bad-exit=1",
        *(["--cpu-bind=cores"] if bind else ["--overcommit", "--cpu-bind=none"]),
        *([f"--mpi={site['flavour']}"] if site["flavour"] else []),
    ]


def _mpirun(ranks: int, nodes: List[str], each: int, bind: bool, crowded: bool) -> List[str]:
    root = ["OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"]
    # Slurm shows one slot a node. Believing that, waiting ranks would spin on sched_yield, and
    # pay for system calls that no real job makes.
    settings = [*root, f"OMPI_MCA_mpi_yield_when_idle={int(crowded)}"]
    if len(nodes) == 1:
        # Hidden from Slurm, Open MPI stays on this node and starts no daemon on the job's others.
        command = _without([name for name in os.environ if name.startswith("SLURM")])
        command += [*settings, "mpirun"]
    else:
        command = ["env", *settings, "SLURM_OVERLAP=1", "mpirun"]
        command += ["--host", ",".join(f"{node}:{each}" for node in nodes)]
    return [*command, "-np", str(ranks), "--oversubscribe", "--bind-to", "core" if bind else "none"]
