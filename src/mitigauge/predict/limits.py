"""Says where a prediction goes beyond what the campaign measured."""

from collections.abc import Iterator

from mitigauge.predict.calibration import COMPUTE, PAGE_BYTES, SPECIAL_CODE, Calibration
from mitigauge.predict.estimate import Estimate
from mitigauge.predict.model import SWITCH, Demand, call_length
from mitigauge.predict.result import Kind, Note

#: A share of the run that is too large to pass over.
_MATTERS = 0.1
#: Events a second below which even a cost of 10 microseconds each is under 1% of the run.
_RARE = 1000
_LONG_CALL = 4
#: A slowdown that nobody would notice.
_SLIGHT = 0.01


def missing(demand: Demand, known: Calibration) -> list[str]:
    """The checks that this application needs and the campaign lacks."""
    busy, costs = demand.busy_seconds, known.costs
    lacking = {
        "syscall_files": "syscall_files" not in costs and demand.system_seconds > _MATTERS * busy,
        "working_set_4k": not known.walks and demand.entries > _RARE * busy,
        "context_switch": SWITCH not in costs and demand.context_switches > _RARE * busy,
        "page_fault": "page_fault" not in costs and demand.page_faults > _RARE * busy,
        "cpu": not set(COMPUTE) & set(costs) and demand.user_seconds > _MATTERS * busy,
    }
    return [name for name, lacks in lacking.items() if lacks]


def limits(demand: Demand, known: Calibration, found: Estimate, pages: float) -> Iterator[Note]:
    if names := missing(demand, known):
        yield Note(
            Kind.NOT_CALIBRATED,
            f"The campaign has no runs of {', '.join(names)}, so a part of this application's "
            "cost is left out and there is no interval. Measure with: mitigauge run --benchmark "
            + ",".join(["syscall", *names]),
        )
    yield from _compute(demand, known, found)
    for text in _outside(demand, known, pages):
        yield Note(Kind.OUTSIDE_CALIBRATION, f"Outside the calibration: {text}")
    if found.slowdown - found.mean_of_ranks > max(_SLIGHT, abs(found.slowdown) / 4):
        yield Note(
            Kind.UNEVEN_RANKS,
            f"This is the slowdown of rank {found.rank}, for which the others would wait. The mean "
            f"of all ranks is {found.mean_of_ranks:+.1%}.",
        )


def _compute(demand: Demand, known: Calibration, found: Estimate) -> Iterator[Note]:
    slowdowns = [known.costs[name].slowdown for name in COMPUTE if name in known.costs]
    others = sum(abs(part) for name, part in found.terms.items() if name != "compute")
    if slowdowns and abs(found.terms["compute"]) > others:
        yield Note(
            Kind.RESTS_ON_COMPUTE,
            "This rests on the compute term: it takes the application's own code to change as the "
            f"CPU benchmarks did ({min(slowdowns):+.1%} to {max(slowdowns):+.1%}). Vectorised or "
            "memory-bound code may differ. To be sure, measure it as an [application] of the site.",
        )
    if demand.user_seconds < _MATTERS * demand.busy_seconds:
        return
    revisions = {boot.microcode for boot in known.boots | known.baseline_boots}
    if len(revisions) > 1 and not set(SPECIAL_CODE) & set(known.costs):
        yield Note(
            Kind.OUTSIDE_CALIBRATION,
            "Outside the calibration: the microcode changed, and the campaign has no runs of "
            "gather or indirect_branch, which microcode can slow far more than other code.",
        )
    for name in SPECIAL_CODE:
        cost = known.costs.get(name)
        least = cost and (cost.interval[0] if cost.interval else cost.slowdown)
        if cost and least and least > max(slowdowns, default=0) + _SLIGHT:
            yield Note(
                Kind.OUTSIDE_CALIBRATION,
                f"Outside the calibration: {name} slowed by {cost.slowdown:.1%}, more than any CPU "
                "benchmark. A profile cannot see such instructions, and code that uses many will "
                "lose more than this.",
            )


def _outside(demand: Demand, known: Calibration, pages: float) -> Iterator[str]:
    busy = demand.busy_seconds
    if known.walks and pages > known.walks[-1][0]:
        yield (
            f"the working set is about {pages * PAGE_BYTES / 2**20:,.1f} MiB, and the largest "
            f"measured was {known.walks[-1][0] * PAGE_BYTES / 2**20:g} MiB."
        )
    length = call_length(demand, known)
    if length > _LONG_CALL and demand.system_seconds > _MATTERS * busy:
        yield (
            f"its system calls do about {length:,.0f} times the work of the benchmark's, as in "
            "starting programs, writing files or moving much data. Their cost is extrapolated."
        )
    if demand.is_parallel:
        yield (
            f"it kept {busy / demand.seconds:.1f} CPUs busy. The estimate shares the kernel's cost "
            "among them; the interval reaches to one thread paying it all."
        )
    waiting = 1 - (demand.user_seconds + demand.system_seconds) / busy
    if waiting > 2 * _MATTERS:
        yield (
            f"it spent {waiting:.0%} of its time off the CPU, which is taken not to change. The "
            "cost to interrupts, drivers and file servers is not counted. If it waited only for "
            "a CPU, profile it again on an idle node."
        )
