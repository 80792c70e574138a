"""Says where a profile lies outside what the campaign measured: its work, CPU or boot.

The times of a profile from another boot are corrected, if the campaign measured that boot too.
"""

from collections.abc import Iterator
from dataclasses import replace

from mitigauge.node.schema import Platform
from mitigauge.predict.calibration import COMPUTE, PAGE_BYTES, SPECIAL_CODE, BootState, Calibration
from mitigauge.predict.demand import Demand, Demands
from mitigauge.predict.model import (
    SWITCH,
    Assumptions,
    JobSlowdown,
    call_length,
    estimate,
    slowdown_of,
)
from mitigauge.predict.profile.document import Profile
from mitigauge.predict.result import NoteKind, PredictionNote
from mitigauge.store.records import describe_state

#: A share of the run that is too large to pass over.
_MATTERS = 0.1
#: Events a second below which even a cost of 10 microseconds each is under 1% of the run.
_RARE = 1000
_LONG_CALL = 4
#: A slowdown that nobody would notice.
_SLIGHT = 0.01

#: No boot is taken to have made a run more than this many times slower, or faster.
_MOST_FACTOR = 20.0


def missing(demand: Demand, known: Calibration) -> list[str]:
    """Name the checks that this application needs and the campaign lacks."""
    busy, costs = demand.busy_seconds, known.costs
    lacking = {
        "syscall_files": "syscall_files" not in costs and demand.system_seconds > _MATTERS * busy,
        "working_set_4k": not known.walks and demand.entries > _RARE * busy,
        "context_switch": SWITCH not in costs and demand.context_switches > _RARE * busy,
        "page_fault": "page_fault" not in costs and demand.page_faults > _RARE * busy,
        "cpu": not set(COMPUTE) & set(costs) and demand.user_seconds > _MATTERS * busy,
    }
    return [name for name, lacks in lacking.items() if lacks]


def limits(
    demand: Demand, known: Calibration, found: JobSlowdown, pages: float
) -> Iterator[PredictionNote]:
    if names := missing(demand, known):
        yield PredictionNote(
            NoteKind.NOT_CALIBRATED,
            f"The campaign has no runs of {', '.join(names)}, so a part of this application's "
            "cost is left out and there is no interval. Measure with: mitigauge run --benchmark "
            + ",".join(["syscall", *names]),
        )
    yield from _compute(demand, known, found)
    for text in _outside(demand, known, pages):
        yield PredictionNote(NoteKind.OUTSIDE_CALIBRATION, f"Outside the calibration: {text}")
    if found.slowdown - found.mean_of_ranks > max(_SLIGHT, abs(found.slowdown) / 4):
        yield PredictionNote(
            NoteKind.UNEVEN_RANKS,
            f"This is the slowdown of rank {found.rank}, for which the others would wait. The mean "
            f"of all ranks is {found.mean_of_ranks:+.1%}.",
        )


def _compute(demand: Demand, known: Calibration, found: JobSlowdown) -> Iterator[PredictionNote]:
    slowdowns = [known.costs[name].slowdown for name in COMPUTE if name in known.costs]
    others = sum(abs(part) for name, part in found.terms.items() if name != "compute")
    if slowdowns and abs(found.terms["compute"]) > others:
        yield PredictionNote(
            NoteKind.RESTS_ON_COMPUTE,
            "This rests on the compute term: it takes the application's own code to change as the "
            f"CPU benchmarks did ({min(slowdowns):+.1%} to {max(slowdowns):+.1%}). Vectorised or "
            "memory-bound code may differ. To be sure, measure it as an [application] of the site.",
        )
    if demand.user_seconds < _MATTERS * demand.busy_seconds:
        return
    revisions = {boot.microcode for boot in known.boots | known.baseline_boots}
    if len(revisions) > 1 and not set(SPECIAL_CODE) & set(known.costs):
        yield PredictionNote(
            NoteKind.OUTSIDE_CALIBRATION,
            "Outside the calibration: the microcode changed, and the campaign has no runs of "
            "gather or indirect_branch, which microcode can slow far more than other code.",
        )
    for name in SPECIAL_CODE:
        cost = known.costs.get(name)
        least = cost and (cost.interval[0] if cost.interval else cost.slowdown)
        if cost and least and least > max(slowdowns, default=0) + _SLIGHT:
            yield PredictionNote(
                NoteKind.OUTSIDE_CALIBRATION,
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


def cpus_of(profile: Profile) -> set[str]:
    return {describe_state(state)[0] for state in profile["states"]}


def for_its_cpu(profile: Profile, known: list[Calibration]) -> list[Calibration]:
    """Return the calibrations of the profile's CPU model, or all if the campaign never saw it."""
    cpus = cpus_of(profile)
    return [each for each in known if each.cpu in cpus] or known


def other_cpu(profile: Profile, known: Calibration) -> Iterator[PredictionNote]:
    if profile["emulated"] != known.emulated:
        which = "profile" if profile["emulated"] else "campaign"
        yield PredictionNote(
            NoteKind.OTHER_CPU,
            f"Only the {which} is from an emulated machine, so the two sets of times do not "
            "belong together and there is no interval. Make both on the same kind of node.",
        )
    elif cpus_of(profile) != {known.cpu}:
        yield PredictionNote(
            NoteKind.OTHER_CPU,
            f"The profile is from {' and '.join(sorted(cpus_of(profile)))} and the campaign from "
            f"{known.cpu or 'a CPU that it does not name'}. The counts carry over, but the times "
            "do not: a run that is twice as fast there loses about twice the share. Make a "
            "--timing profile on one of the campaign's nodes.",
        )


def in_baseline(
    profile: Profile, demands: Demands, known: Calibration, others: list[Calibration]
) -> tuple[Demands, list[PredictionNote]]:
    """Return the times as the baseline would give them, if the profile's boot has a known cost."""
    boots = {_boot(state) for state in profile["states"]}
    if boots <= known.baseline_boots or not any(b.mitigations for b in known.baseline_boots):
        return demands, []
    for own in others:
        same_start = (own.cpu, own.baseline_boots) == (known.cpu, known.baseline_boots)
        if same_start and boots <= own.boots and (factor := _undoing(demands, own)):
            text = (
                f"The profile was made in a boot like {own.configuration}, so its times already "
                f"hold that cost. They were multiplied by {factor:.2f} to stand for "
                f"{known.baseline}."
            )
            return _rescaled(demands, factor), [PredictionNote(NoteKind.OTHER_BOOT, text)]
    text = (
        f"The profile was made in another boot ({_named(boots)}) than {known.baseline} "
        f"({_named(known.baseline_boots)}), and its times were used as they are. If that boot "
        f"slowed the run, the true share is larger. Make a --timing profile in {known.baseline}."
    )
    return demands, [PredictionNote(NoteKind.OTHER_BOOT, text)]


def _boot(state: Platform) -> BootState:
    _, release, mitigations, microcode = describe_state(state)
    return BootState(mitigations, microcode, release)


def _named(boots: set[BootState] | frozenset[BootState]) -> str:
    names = (f"{b.release}, microcode {b.microcode}, mitigations: {b.mitigations}" for b in boots)
    return " or ".join(sorted(names))


def _undoing(demands: Demands, own: Calibration) -> float | None:
    """Find by bisection the factor that takes a configuration's cost out of these times."""
    demand = demands.likely[estimate(demands, own, Assumptions()).rank]

    def excess(factor: float) -> float:
        return factor * (1 + slowdown_of(demand.scaled(factor), own, Assumptions())) - 1

    low, high = 1 / _MOST_FACTOR, _MOST_FACTOR
    if not excess(low) < 0 < excess(high):
        return None
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (middle, high) if excess(middle) < 0 else (low, middle)
    return low


def _rescaled(demands: Demands, factor: float) -> Demands:
    """Multiply the times by a factor.

    That is itself a prediction, so the interval allows for half to twice its effect.
    """
    less, more = sorted((factor**2, factor**0.5))
    return replace(
        demands,
        likely=[demand.scaled(factor) for demand in demands.likely],
        shortest=[demand.scaled(less) for demand in demands.shortest],
        longest=[demand.scaled(more) for demand in demands.longest],
    )
