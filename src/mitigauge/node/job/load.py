"""Notices other processes that used the CPU during a benchmark, from two looks at /proc."""

import os
import time
from typing import Dict, List, Optional, Tuple

from mitigauge.node.process_table import Process, ancestors, descendants, read_table

_NOTABLE_SHARE = 0.25  # of one core
_NOTABLE_SECONDS = 0.2
#: /proc/stat is sampled by the tick, and on many cores its error is itself notable.
_SAMPLING_ERROR = 0.05


class _Look:
    def __init__(self, family: int, cores: List[int]):
        table = read_table()
        ours = descendants(table, family) | {family}
        self.strangers = {(pid, p.started): p for pid, p in table.items() if pid not in ours}
        self.our_user_seconds = sum(table[pid].user_seconds for pid in ours if pid in table)
        self.above_us = ancestors(table, family)
        self.user_seconds = _user_seconds(cores)
        self.time = time.monotonic()


class LoadWatch:
    """`family` is the process from which all of the benchmark's descend."""

    def __init__(self, family: int):
        self._family, self._cores = family, sorted(os.sched_getaffinity(0))
        self._before = _Look(family, self._cores)

    def culprit(self, with_steps: bool) -> Optional[str]:
        """What used the most, if all used a notable amount.

        `with_steps` says that Slurm may have started some of the work, outside the family.
        """
        before, after = self._before, _Look(self._family, self._cores)
        used: List[Tuple[float, str]] = []
        steady = 0.0
        for key, now in after.strangers.items():
            then = before.strangers.get(key)
            used.append((now.seconds - (then.seconds if then else 0), now.name))
            if then and then.is_running and now.is_running:
                steady += used[-1][0]
        used.append(_ended(before, after, with_steps))
        if not with_steps:
            unseen = _by_anyone_else(before, after) - sum(seconds for seconds, _ in used)
            used.append((max(0, unseen), "ones that the job cannot see"))
        notable = _NOTABLE_SHARE * (after.time - before.time)
        # In a short benchmark a daemon's one wake-up is a large share, so it must be running still.
        if steady >= notable or sum(s for s, _ in used) >= max(notable, _NOTABLE_SECONDS):
            return max(used)[1]
        return None


def warning(culprit: str, cpu: str = "the CPU") -> str:
    return (
        f"Other processes, most of all {culprit}, used {cpu} during the runs. "
        "Stop them and measure again."
    )


def _ended(before: _Look, after: _Look, with_steps: bool) -> Tuple[float, str]:
    """The time of processes that ended between the looks, which their parents have inherited."""
    gains: Dict[Process, float] = {}
    for key, now in after.strangers.items():
        # A step's time goes to its slurmstepd, and then to whatever reaps ours.
        if not (with_steps and (key[0] in after.above_us or now.name.startswith("slurm"))):
            then = before.strangers.get(key)
            gains[now] = now.reaped_seconds - (then.reaped_seconds if then else 0)
    gone = (p for key, p in before.strangers.items() if key not in after.strangers)
    seconds = sum(gains.values()) - sum(p.seconds + p.reaped_seconds for p in gone)
    if seconds <= 0:
        return 0, ""
    return seconds, f"short-lived ones under {max(gains, key=gains.__getitem__).name}"


def _by_anyone_else(before: _Look, after: _Look) -> float:
    """Sees past hidepid and containers. User time alone, as the kernel's threads work for us."""
    ours = after.our_user_seconds - before.our_user_seconds
    return after.user_seconds - before.user_seconds - ours * (1 + _SAMPLING_ERROR)


def _user_seconds(cores: List[int]) -> float:
    names = {b"cpu%d" % core for core in cores}
    with open("/proc/stat", "rb") as file:
        rows = [line.split(None, 3) for line in file if line.startswith(b"cpu")]
    ticks = sum(int(user) + int(nice) for name, user, nice, _ in rows if name in names)
    return ticks / os.sysconf("SC_CLK_TCK")
