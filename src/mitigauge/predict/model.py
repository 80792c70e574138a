"""The time that a configuration adds to one process tree. docs/results.md gives the reasons.

Every term is a weighted sum of the benchmarks' slowdowns, so their errors carry straight through.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise

from mitigauge.predict.calibration import COMPUTE, PAGE_BYTES, Calibration

#: Seconds for each unit of a benchmark's slowdown.
Weights = dict[str, float]

SWITCH = "context_switch_processes"
#: The benchmark makes a read and a write for each switch.
_CALLS_A_SWITCH = 2


@dataclass(frozen=True)
class Demand:
    """What a process tree did, with its times as they would be in the baseline, uncounted."""

    seconds: float
    user_seconds: float
    system_seconds: float
    syscalls: float
    page_faults: float
    context_switches: float
    resident_bytes: float

    @property
    def entries(self) -> float:
        return self.syscalls + self.page_faults

    @property
    def busy_seconds(self) -> float:
        """Added time is spread over the busy CPUs, and waiting is not slowed at all."""
        return max(self.seconds, self.user_seconds + self.system_seconds)

    @property
    def is_parallel(self) -> bool:
        return self.busy_seconds > 1.2 * self.seconds

    def scaled(self, factor: float) -> "Demand":
        times = ("seconds", "user_seconds", "system_seconds")
        return replace(self, **{name: getattr(self, name) * factor for name in times})


@dataclass(frozen=True)
class Assumptions:
    """What no count can tell. The defaults give the estimate."""

    #: With time for n memory accesses between two entries, it touches n ** locality pages.
    locality: float = 1 / 2
    #: Or this many, where the user knows.
    pages: float | None = None
    #: A call n times as long as the benchmark's pays n ** growth times as much.
    growth: float = 1 / 2
    #: Which CPU benchmark its own code is like: 0 the least slowed, 1 the most.
    likeness: float = 1 / 2
    #: The share of the context switches that are the application's own.
    switches: float = 1.0


def terms(demand: Demand, known: Calibration, assumed: Assumptions) -> dict[str, Weights]:
    call = known.costs["syscall"].baseline_seconds
    compute = _compute(known, assumed.likeness)
    switches = demand.context_switches * assumed.switches
    return {
        "syscalls": {"syscall": demand.syscalls * call},
        "kernel_work": _kernel_work(demand, known, assumed.growth),
        "page_faults": _times(demand.page_faults, _event(known, "page_fault") or {"syscall": call}),
        "context_switches": _times(switches, _beyond_calls(known, SWITCH, _CALLS_A_SWITCH)),
        "tlb_refill": _times(
            demand.entries, _refill(known, working_set(demand, known, assumed), compute)
        ),
        "compute": _times(demand.user_seconds, compute),
    }


def seconds_of(weights: Weights, known: Calibration) -> float:
    return sum(weight * known.costs[name].slowdown for name, weight in weights.items())


def error_of(weights: Weights, known: Calibration, side: int) -> float | None:
    """How far the boots' spread could move the sum down (side 0) or up (1).

    The errors are added, not their squares, as benchmarks that share a boot err together.
    """
    error = 0.0
    for name, weight in weights.items():
        cost = known.costs[name]
        if cost.interval is None:
            return None
        error += weight * (cost.interval[side if weight > 0 else 1 - side] - cost.slowdown)
    return error


def total(*parts: Weights) -> Weights:
    summed: Weights = defaultdict(float)
    for part in parts:
        for name, weight in part.items():
            summed[name] += weight
    return {name: weight for name, weight in summed.items() if weight}


def working_set(demand: Demand, known: Calibration, assumed: Assumptions) -> float:
    """The pages touched between two entries to the kernel."""
    if assumed.pages is not None:
        return assumed.pages
    if not (known.walks and demand.entries):
        return 0.0
    gap = demand.user_seconds / demand.entries
    passes = [(pages, known.costs[name].baseline_seconds) for pages, name in known.walks]
    accesses = gap / min(seconds / pages for pages, seconds in passes)
    most = min(demand.resident_bytes / PAGE_BYTES, _reach(passes, gap))
    return min(most, math.pow(accesses, assumed.locality))


def call_length(demand: Demand, known: Calibration) -> float:
    """The kernel's work in the mean call, as a multiple of that in syscall_files."""
    work = sum(_beyond_calls(known, "syscall_files", 1).values())
    if work <= 0 or not demand.syscalls:
        return 0.0
    priced = (
        demand.syscalls * known.costs["syscall"].baseline_seconds
        + demand.page_faults * sum(_event(known, "page_fault").values())
        + demand.context_switches * sum(_beyond_calls(known, SWITCH, _CALLS_A_SWITCH).values())
    )
    return max(0.0, demand.system_seconds - priced) / demand.syscalls / work


def _kernel_work(demand: Demand, known: Calibration, growth: float) -> Weights:
    length = call_length(demand, known)
    multiple = min(length, math.pow(length, growth))
    return _times(demand.syscalls * multiple, _beyond_calls(known, "syscall_files", 1))


def _reach(passes: list[tuple[int, float]], gap: float) -> float:
    """How many pages the benchmark's walk, which does nothing else, covers in this time."""
    for (fewer, short), (more, long) in pairwise([(0, 0.0), *passes]):
        if short <= gap < long:
            return fewer + (more - fewer) * (gap - short) / (long - short)
    return passes[-1][0] * gap / passes[-1][1]


def _refill(known: Calibration, pages: float, compute: Weights) -> Weights:
    """What a pass adds beyond its call and beyond a slower CPU, between the measured sizes."""
    empty = "working_set_4k_0mib" if "working_set_4k_0mib" in known.costs else "syscall"
    below: tuple[int, Weights] = (0, {})
    for size, name in known.walks:
        walk = total(_event(known, name), _times(-1, _event(known, empty)))
        refill = total(walk, _times(-sum(walk.values()), compute))
        if pages <= size:
            share = (pages - below[0]) / (size - below[0])
            return total(_times(1 - share, below[1]), _times(share, refill))
        below = size, refill
    # Past the largest set the TLB holds no more, so there is no more to lose.
    return below[1]


def _compute(known: Calibration, likeness: float) -> Weights:
    names = sorted(set(COMPUTE) & set(known.costs), key=lambda n: (known.costs[n].slowdown, n))
    if not names:
        return {}
    at = likeness * (len(names) - 1)
    return total({names[math.floor(at)]: 0.5}, {names[math.ceil(at)]: 0.5})


def _event(known: Calibration, name: str) -> Weights:
    return {name: known.costs[name].baseline_seconds} if name in known.costs else {}


def _beyond_calls(known: Calibration, name: str, calls: int) -> Weights:
    event = _event(known, name)
    return event and total(event, _times(-calls, _event(known, "syscall")))


def _times(factor: float, weights: Weights) -> Weights:
    return {name: factor * weight for name, weight in weights.items()}
