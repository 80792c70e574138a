"""Where a profile was made, set against where the campaign was: the CPU, and the boot."""

from collections.abc import Iterator
from dataclasses import replace

from mitigauge.node.schema import Platform
from mitigauge.predict.calibration import Boot, Calibration
from mitigauge.predict.demand import Demands
from mitigauge.predict.estimate import estimate, slowdown_of
from mitigauge.predict.model import Assumptions
from mitigauge.predict.profile.document import Profile
from mitigauge.predict.result import Kind, Note
from mitigauge.store.records import describe_state

#: No boot is taken to have made a run more than this many times slower, or faster.
_MOST_FACTOR = 20.0


def cpus_of(profile: Profile) -> set[str]:
    return {describe_state(state)[0] for state in profile["states"]}


def for_its_cpu(profile: Profile, known: list[Calibration]) -> list[Calibration]:
    """Those of the profile's own CPU model, or all if the campaign never saw it."""
    cpus = cpus_of(profile)
    return [each for each in known if each.cpu in cpus] or known


def other_cpu(profile: Profile, known: Calibration) -> Iterator[Note]:
    if profile["emulated"] != known.emulated:
        which = "profile" if profile["emulated"] else "campaign"
        yield Note(
            Kind.OTHER_CPU,
            f"Only the {which} is from an emulated machine, so the two sets of times do not "
            "belong together and there is no interval. Make both on the same kind of node.",
        )
    elif cpus_of(profile) != {known.cpu}:
        yield Note(
            Kind.OTHER_CPU,
            f"The profile is from {' and '.join(sorted(cpus_of(profile)))} and the campaign from "
            f"{known.cpu or 'a CPU that it does not name'}. The counts carry over, but the times "
            "do not: a run that is twice as fast there loses about twice the share. Make a "
            "--timing profile on one of the campaign's nodes.",
        )


def in_baseline(
    profile: Profile, demands: Demands, known: Calibration, others: list[Calibration]
) -> tuple[Demands, list[Note]]:
    """The times as the baseline would give them, if the profile's boot has a known cost."""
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
            return _rescaled(demands, factor), [Note(Kind.OTHER_BOOT, text)]
    text = (
        f"The profile was made in another boot ({_named(boots)}) than {known.baseline} "
        f"({_named(known.baseline_boots)}), and its times were used as they are. If that boot "
        f"slowed the run, the true share is larger. Make a --timing profile in {known.baseline}."
    )
    return demands, [Note(Kind.OTHER_BOOT, text)]


def _boot(state: Platform) -> Boot:
    _, release, mitigations, microcode = describe_state(state)
    return Boot(mitigations, microcode, release)


def _named(boots: set[Boot] | frozenset[Boot]) -> str:
    names = (f"{b.release}, microcode {b.microcode}, mitigations: {b.mitigations}" for b in boots)
    return " or ".join(sorted(names))


def _undoing(demands: Demands, own: Calibration) -> float | None:
    """The factor on the times for which the model gives back the profile's own. By bisection."""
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
    """The factor is itself a prediction, so the interval allows for half to twice its effect."""
    less, more = sorted((factor**2, factor**0.5))
    return replace(
        demands,
        likely=[demand.scaled(factor) for demand in demands.likely],
        shortest=[demand.scaled(less) for demand in demands.shortest],
        longest=[demand.scaled(more) for demand in demands.longest],
    )
