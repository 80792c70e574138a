"""Finds the boots in which Slurm would drain a node, for having less than slurm.conf declares."""

import re
from collections.abc import Iterator, Mapping, Sequence

from mitigauge.node.finding import Finding
from mitigauge.node.slurm.client import setting
from mitigauge.node.slurm.replies import Node
from mitigauge.settings.configurations import Configuration
from mitigauge.settings.site import Site
from mitigauge.settings.values import fold_nodes

_HINT = (
    "Slurm would drain the nodes as invalid. Leave the argument out; or, for the window, declare "
    "the smaller nodes in slurm.conf or set SlurmdParameters=config_overrides."
)
_NO_SMT = r"nosmt(=.*)?"
#: These turn SMT off only on a CPU that has the vulnerability.
_MAYBE_NO_SMT = r"\w+=(.*,)?nosmt(,.*)?|l1tf=full(,force)?"
_MEBIBYTES = {"": 2**-20, "k": 2**-10, "m": 1, "g": 2**10, "t": 2**20}


def findings(
    site: Site, config: dict[str, str], wanted: Sequence[Configuration], nodes: Mapping[str, Node]
) -> Iterator[Finding]:
    if "config_overrides" in setting(config, "SlurmdParameters").lower():
        return
    found: dict[tuple[str, str], list[str]] = {}
    for each in (each for each in wanted if each.features):
        for word in dict.fromkeys([*site.boot.base_arguments, *each.arguments]):
            for node in nodes.values():
                if shortfall := _shortfall(word, node):
                    level, declared = shortfall
                    text = f"{each.label} boots with {word}, and slurm.conf declares {declared}"
                    found.setdefault((level, text), []).append(node.name)
    for (level, text), names in found.items():
        maybe = "If that turns SMT off on this CPU, " if level == "warning" else ""
        yield Finding(level, f"{text} for {fold_nodes(names)}.", maybe + _HINT)


def _shortfall(word: str, node: Node) -> tuple[str, str] | None:
    """Return a finding's level, and the setting of slurm.conf that an argument would break."""
    if node.threads_per_core > 1 and re.fullmatch(f"{_NO_SMT}|{_MAYBE_NO_SMT}", word):
        level = "error" if re.fullmatch(_NO_SMT, word) else "warning"
        return level, f"ThreadsPerCore={node.threads_per_core}"
    cpus = re.fullmatch(r"(?:maxcpus|nr[_-]cpus|possible[_-]cpus)=(\d+)", word)
    if (cpus and max(1, int(cpus[1])) < node.cpus) or (word == "nosmp" and node.cpus > 1):
        return "error", f"CPUs={node.cpus}"
    memory = re.fullmatch(r"mem=(\d+)([kmgt]?)", word.lower())
    if memory and int(memory[1]) * _MEBIBYTES[memory[2]] <= node.memory_mib:
        return "error", f"RealMemory={node.memory_mib}"
    return None
