"""The command that starts MPI ranks from inside a task."""

import os
from typing import List

from mitigauge.node.schema import Mpi


def launcher(site: Mpi, ranks: int, nodes: List[str], cores: List[int]) -> List[str]:
    each = -(-ranks // len(nodes))
    bind = each <= _physical_cores(cores)
    if site["launcher"] == "srun" and "SLURM_JOB_ID" in os.environ:
        command = _srun(site, ranks, nodes, each, bind)
    else:
        command = _mpirun(ranks, nodes, each, bind, crowded=each > len(cores))
    return command + list(site["options"])


def _physical_cores(cpus: List[int]) -> int:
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
        command += ["--host", ",".join(f"{node}:{each}" for node in nodes), "--map-by", "node"]
    return [*command, "-np", str(ranks), "--oversubscribe", "--bind-to", "core" if bind else "none"]
