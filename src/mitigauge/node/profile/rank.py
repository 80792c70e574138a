"""Profiles one process tree: a whole command, or one rank of a parallel job."""

import os
import signal
import time
from typing import List, NamedTuple, Optional, Set, Tuple, cast

from mitigauge.errors import InputError
from mitigauge.node.prctl import adopt_orphans
from mitigauge.node.profile import tree
from mitigauge.node.profile.counter import CallCounter, CannotCount, Tracepoints
from mitigauge.node.profile.tree import HeldChild, ResourceUsage, TreeWatch
from mitigauge.node.schema import Platform, RankProfile
from mitigauge.node.state import read_state

METHODS = ("auto", "tracepoints", "strace", "none")
# Names as the kernel keeps them, cut to 15 letters.
_REMOTE_LAUNCHERS = {"srun", "sbatch", "aprun", "jsrun", "blaunch", "pbsdsh", "pbs_tmrsh", "qrsh"}
_MPI_LAUNCHERS = {"mpirun", "mpiexec", "orterun", "prterun", "mpiexec.hydra", "mpirun.openmpi"}
_MPI_LAUNCHERS |= {"mpiexec.openmpi", "mpirun.mpich", "mpiexec.mpich", "mpirun_rsh"}
_REMOTE_SHELLS = {"ssh", "rsh"}


class ProfileOptions(NamedTuple):
    method: str = "auto"
    #: How long to wait for processes that outlive the command.
    linger: float = 10.0
    output_to_errors: bool = False


def profile_tree(command: List[str], options: ProfileOptions) -> RankProfile:
    """Run a command, and return the profile of it and its descendants.

    Signals stay blocked afterwards, so that one sent to end the command does not lose the profile.
    """
    adopt_orphans()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, tree.SIGNALS)
    child = HeldChild(command, mask, options.output_to_errors)
    try:
        counter, reason = _counter(child.pid, options.method)
    except BaseException:
        child.abandon()
        raise
    watch, began = TreeWatch(child.pid), time.perf_counter()
    child.release()
    ending = tree.wait_for_tree(child.pid, counter, watch, began, options.linger)
    calls = None
    if counter:
        try:
            calls, reason = counter.total(all_ended=not ending.left), None
        except CannotCount as error:
            reason = str(error)
    child.raise_if_not_started()
    names = watch.names | {os.path.basename(command[0])}
    state = {key: value for key, value in read_state().items() if key in Platform.__annotations__}

    def used(name: str) -> float:
        total: float = sum(getattr(each, name, 0) for each in (*ending.usages, *ending.left))
        return round(max(0, total - getattr(child.used_before, name)), 6)

    return {
        "rank": 0,
        "of_ranks": 1,
        "node": os.environ.get("SLURMD_NODENAME") or os.uname().nodename,
        "exit_code": ending.exit_code,
        "seconds": round(ending.seconds, 6),
        "user_seconds": used("user_seconds"),
        "system_seconds": used("system_seconds"),
        "page_faults": int(used("page_faults")),
        "context_switches": int(used("context_switches")),
        "resident_bytes": max(watch.resident_bytes, _peak_bytes(ending, child.used_before)) or None,
        "syscalls": calls,
        "syscalls_reason": reason,
        "method": counter.method if counter else None,
        "timings_disturbed": bool(counter and counter.method == "strace"),
        "counting_seconds": round(counter.seconds_per_call * (calls or 0), 6) if counter else 0.0,
        "state": cast(Platform, state),
        "launched_elsewhere_by": _launcher(names),
        "warnings": _warnings(ending, names),
    }


def _counter(pid: int, method: str) -> Tuple[Optional[CallCounter], Optional[str]]:
    if method == "none":
        return None, "--count none was given"
    reasons = []
    if method != "strace":
        try:
            return Tracepoints(pid), None
        except CannotCount as error:
            reasons.append(str(error))
    if method != "tracepoints":
        # It is slow to import, and most runs that can be quick do without it.
        from mitigauge.node.profile.strace import Strace

        try:
            return Strace(pid), None
        except CannotCount as error:
            reasons.append(str(error))
    if method != "auto":
        raise InputError(f"--count {method}: {reasons[0]}. Nothing was run. Try --count auto.")
    return None, ", and ".join(reasons)


def _peak_bytes(ending: tree.TreeEnding, before: ResourceUsage) -> int:
    # The kernel's peak outlasts an exec, so a small one may be that of the Python before it.
    peak = max(each.resident_bytes for each in ending.usages)
    return peak if peak > 1.5 * before.resident_bytes else 0


def _launcher(names: Set[str]) -> Optional[str]:
    remote = names & _REMOTE_LAUNCHERS or (names & _REMOTE_SHELLS and names & _MPI_LAUNCHERS)
    return min(remote) if remote else None


def _warnings(ending: tree.TreeEnding, names: Set[str]) -> List[str]:
    warnings = []
    if ending.left:
        left = ", ".join(sorted({each.name for each in ending.left}))
        warnings.append(
            f"The command left {left} running. That work is counted only so far, and without its "
            "context switches. To wait longer, give --linger SECONDS."
        )
    if names & _MPI_LAUNCHERS:
        warnings.append(
            "An MPI launcher ran. It and the ranks that it started itself on this node were "
            "counted as one, and any others not at all. To count each rank wherever it runs: "
            "mpirun OPTIONS mitigauge profile --output FILE -- PROGRAM"
        )
    elif names & _REMOTE_SHELLS:
        warnings.append("The command ran a remote shell. Work on other machines is not counted.")
    return warnings
