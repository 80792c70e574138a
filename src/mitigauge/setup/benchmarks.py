"""The benchmarks that a cluster can run as it is."""

import os
import shutil

from mitigauge.jobs.states import Readings

_NETCATS = ("nc", "nc.openbsd", "nc.traditional", "netcat", "ncat")
_COMPILER = (os.environ.get("CC", "").split() or ["cc"])[0]
#: To look for on the nodes.
PROGRAMS = (*_NETCATS, "octave-cli", "mpirun", "make", _COMPILER, "mpicc", "mkoctfile")
#: Between them they show what microcode and kernels change, and they need only a C compiler.
_COMPILED = ("syscall", "context_switch", "page_fault", "indirect_branch", "gather", "cpu")


def choose(seen: Readings, paper: bool) -> tuple[list[str], list[str]]:
    """Their names; and for those left out, why."""

    def on_nodes(*programs: str) -> bool:
        return all(set(programs).intersection(facts["has"]) for facts in seen.facts.values())

    def can_build(*tools: str) -> bool:
        """On the nodes, or else on this machine if it has their instruction set."""
        kinds = {state["architecture"] for state in seen.states.values()}
        here = kinds <= {None, os.uname().machine} and all(map(shutil.which, tools))
        return here or (bool(seen.facts) and all(map(on_nodes, tools)))

    wanted: list[tuple[tuple[str, ...], bool, str]] = [(("dd_local",), True, "")]
    if paper:
        can_blur = can_build("make", "mpicc", "mkoctfile") and on_nodes("octave-cli")
        wanted += [
            (("netcat", "netcat_ubf"), on_nodes(*_NETCATS), "the nodes have no netcat"),
            (("blur",), can_blur and on_nodes("mpirun"), "it needs Octave and Open MPI"),
            # These skip themselves, with the reason.
            (("dd_lustre", "mnist"), True, ""),
        ]
    else:
        why = f"no machine of the nodes' kind has make and {_COMPILER}"
        wanted.append((_COMPILED, can_build("make", _COMPILER), why))
        if seen.facts:
            wanted.append((("netcat",), on_nodes(*_NETCATS), "the nodes have no netcat"))
    names = [name for group, can_run, _ in wanted if can_run for name in group]
    notes = [f"Left out {', '.join(group)}: {why}." for group, can, why in wanted if not can]
    return ["paper"] if paper and not notes else names, notes
