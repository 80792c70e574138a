"""Works out the nodes, tasks and Slurm options that a check's job asks for."""

import argparse
import re
import shlex
from dataclasses import dataclass
from typing import Any

from mitigauge.jobs.options import access
from mitigauge.node.job.workload import Skipped
from mitigauge.settings.site import Site
from mitigauge.switch.methods import switch_of

#: They would choose other nodes, share them, or make several jobs of one.
_REFUSED = ("-a --array", "-w --nodelist", "-F --nodefile", "-d --dependency", "-M --clusters")
#: mitigauge sets these itself.
_REPLACED = ("-J --job-name", "-t --time", "-o --output", "-e --error", "--comment", "-D --chdir")
_REPLACED_FLAGS = ("--exclusive", "-s --oversubscribe", "--requeue", "--no-requeue", "-W --wait")


@dataclass(frozen=True)
class JobShape:
    nodes: int
    tasks: int
    tasks_per_node: int
    #: Every other option of the partition and the check.
    options: list[str]
    constraints: list[str]

    def sbatch_options(self, site: Site, feature: str | None) -> list[str]:
        """Return the job's options. The site file's come last, and so win over the check's."""
        usual, constraints = [], []
        has_memory = any(re.match("--mem(=|$|-per)", each) for each in self.options)
        for option in access(site, switch_of(site).constraint(feature)):
            if option.startswith("--constraint="):
                constraints = [option.partition("=")[2]]
            elif not (has_memory and re.match("--mem(=|-per)", option)):
                usual.append(option)
        terms = dict.fromkeys(t for each in constraints + self.constraints for t in _terms(each))
        if terms:
            usual.append(f"--constraint={'&'.join(terms)}")
        tasks = [f"--ntasks={self.tasks}", f"--ntasks-per-node={self.tasks_per_node}"]
        return [*self.options, *tasks, *usual]


def shape_of(job: Any, processor: Any, site: Site) -> JobShape:
    """Return the shape of a job whose script is written. Raise Skipped if it cannot be kept."""
    given, others = _parsed(job)
    by_socket = (job.num_tasks_per_socket or 0) * (processor.num_sockets or 0)
    each = given.ntasks_per_node or job.num_tasks_per_node
    cpus = given.cpus_per_task or job.num_cpus_per_task
    nodes = given.nodes and int(given.nodes.partition("-")[0])
    tasks = given.ntasks or job.num_tasks or (nodes or 1) * (each or 1)
    if not nodes:
        is_one_a_core = job.use_smt is False or job.num_tasks_per_core == 1
        room = processor.num_cores if is_one_a_core else processor.num_cpus
        fitting = max(1, room // (cpus or 1)) if room and not site.is_local else tasks
        nodes = -(-tasks // (each or by_socket or fitting))
    named = {
        "cpus-per-task": cpus,
        "ntasks-per-core": job.num_tasks_per_core,
        "ntasks-per-socket": job.num_tasks_per_socket,
        "hint": {True: "multithread", False: "nomultithread"}.get(job.use_smt),
    }
    options = [f"--{key}={value}" for key, value in named.items() if value] + others
    # The bare command's partitions ask for a boot, and each attempt chooses its own.
    terms = [t for each in given.constraint for t in _terms(each) if not t.startswith("mg_")]
    return JobShape(nodes, tasks, min(tasks, each or -(-tasks // nodes)), options, terms)


def _parsed(job: Any) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-N", "--nodes")
    parser.add_argument("-C", "--constraint", action="append", default=[])
    for flags in ("-n --ntasks", "--ntasks-per-node", "-c --cpus-per-task"):
        parser.add_argument(*flags.split(), type=int)
    for flags in _REFUSED + _REPLACED:
        parser.add_argument(*flags.split())
    for flags in _REPLACED_FLAGS:
        parser.add_argument(*flags.split(), nargs="?")
    lines = [*job.sched_access, *job.options, *job.cli_options]
    lines = [line.strip().removeprefix("#SBATCH").strip() for line in lines]
    try:
        given, others = parser.parse_known_args([w for line in lines for w in shlex.split(line)])
    except (argparse.ArgumentError, ValueError) as error:
        raise Skipped(f"Its job options cannot be read: {error}.") from None
    refused = [flags.split()[1] for flags in _REFUSED if getattr(given, flags.split()[1][2:])]
    refused += [line for line in lines if line.startswith(("#", "hetjob"))]
    if job.pin_nodes:
        refused.append("pin_nodes")
    if refused:
        raise Skipped(f"Its job asks for {refused[0]}, which a job on fixed nodes cannot have.")
    return given, others


def _terms(constraint: str) -> list[str]:
    """Split a constraint into terms that must all hold. Slurm 22.05 nests no parentheses."""
    terms, depth = [""], 0
    for letter in constraint.strip():
        depth += (letter in "([") - (letter in ")]")
        if letter in "&," and not depth:
            terms.append("")
        else:
            terms[-1] += letter
    if any("|" in re.sub(r"\(.*\)|\[.*\]", "", term) for term in terms):
        return [f"({constraint.strip()})"]
    return [t for term in terms for t in (_terms(term[1:-1]) if _is_wrapped(term) else [term])]


def _is_wrapped(term: str) -> bool:
    return term.startswith("(") and term.endswith(")")
