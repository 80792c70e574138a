"""The benchmarks that a cluster can run as it is."""

import os
import shutil

from mitigauge.cluster.states import Readings

_NETCATS = ("nc", "nc.openbsd", "nc.traditional", "netcat", "ncat")
#: To look for on the nodes.
PROGRAMS = (*_NETCATS, "octave-cli", "mpirun")
#: Between them they show what microcode and kernels change, and the nodes need nothing for them.
_COMPILED = ("syscall", "context_switch", "page_fault", "indirect_branch", "gather", "cpu")


def choose(seen: Readings, paper: bool) -> tuple[list[str], list[str]]:
    """Their names; and for those left out, why."""

    def on_nodes(*programs: str) -> bool:
        return all(set(programs).intersection(facts["has"]) for facts in seen.facts.values())

    def here(*programs: str) -> bool:
        return all(map(shutil.which, programs))

    wanted: list[tuple[tuple[str, ...], bool, str]] = [(("dd_local",), True, "")]
    if paper:
        can_blur = here("make", "mpicc", "mkoctfile") and on_nodes("octave-cli")
        wanted += [
            (("netcat", "netcat_ubf"), on_nodes(*_NETCATS), "the nodes have no netcat"),
            (("blur",), can_blur and on_nodes("mpirun"), "it needs Octave and Open MPI"),
            # These skip themselves, with the reason.
            (("dd_lustre", "mnist"), True, ""),
        ]
    else:
        compiler = (os.environ.get("CC", "").split() or ["cc"])[0]
        kinds = {state["architecture"] for state in seen.states.values()}
        if kinds <= {None, os.uname().machine}:
            why = f"this machine lacks make or {compiler}"
            wanted.append((_COMPILED, here("make", compiler), why))
        else:
            wanted.append((_COMPILED, False, "they are built here, for another architecture"))
        if seen.facts:
            wanted.append((("netcat",), on_nodes(*_NETCATS), "the nodes have no netcat"))
    names = [name for group, can_run, _ in wanted if can_run for name in group]
    notes = [f"Left out {', '.join(group)}: {why}." for group, can, why in wanted if not can]
    return ["paper"] if paper and not notes else names, notes
