"""A job's slowdown in one configuration, with all that is uncertain about it."""

from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean

from mitigauge.predict.calibration import Calibration
from mitigauge.predict.demand import Demands
from mitigauge.predict.model import Assumptions, Demand, error_of, seconds_of, terms, total

_LOCALITIES = (1 / 3, 1 / 2, 2 / 3)
_NEVER_BELOW = -0.99
#: A rank that runs for this share of the longest one's time differs only by its start.
_TOGETHER = 0.95


@dataclass(frozen=True)
class Estimate:
    slowdown: float
    interval: tuple[float, float] | None
    #: If it touched a new page with every access, as the benchmark's walk does.
    worst_case: float
    #: Their sum is the slowdown.
    terms: dict[str, float]
    #: The position of the rank that ends last, and the mean slowdown of all.
    rank: int
    mean_of_ranks: float


def slowdown_of(demand: Demand, known: Calibration, assumed: Assumptions) -> float:
    return seconds_of(total(*terms(demand, known, assumed).values()), known) / demand.busy_seconds


def estimate(demands: Demands, known: Calibration, assumed: Assumptions) -> Estimate:
    each = [slowdown_of(demand, known, assumed) for demand in demands.likely]
    lengths = [demand.seconds for demand in demands.likely]
    longest, mean = max(lengths), fmean(each)

    def of_job(rank: int, slowdown: float) -> float:
        """Ranks that end together are taken to wait for each other. An early one has time spare."""
        share = lengths[rank] / longest
        return slowdown if share > _TOGETHER else share * (1 + slowdown) - 1

    rank = max(range(len(each)), key=lambda rank: of_job(rank, each[rank]))
    slowdown, demand = of_job(rank, each[rank]), demands.likely[rank]
    lows, highs = [], []
    # Within the doubt, any of these may be the one that ends last.
    for other in {rank, lengths.index(longest), each.index(max(each))}:
        # If the others never wait for the most slowed rank, the job loses less than it does.
        slack = max(0, each[other] - mean)
        low, high = (_ends(demands, other, known, assumed, side) for side in (0, 1))
        lows += [of_job(other, min(low) - slack)] if low else []
        highs += [of_job(other, end) for end in high]
    scattered = slowdown_of(demand, known, replace(assumed, locality=1, pages=None))
    scale = (slowdown / each[rank] if each[rank] else 1) / demand.busy_seconds
    return Estimate(
        slowdown=max(slowdown, _NEVER_BELOW),
        interval=(max(*lows, _NEVER_BELOW), max(highs)) if lows and highs else None,
        worst_case=max(slowdown, of_job(rank, scattered)),
        terms={
            name: seconds_of(part, known) * scale
            for name, part in terms(demand, known, assumed).items()
        },
        rank=rank,
        mean_of_ranks=mean,
    )


def _ends(
    demands: Demands, rank: int, known: Calibration, assumed: Assumptions, side: int
) -> list[float]:
    """One end of the boots' interval, under every mix of the assumptions' extremes."""
    ends = []
    for times, locality, growth, likeness, switches in product(
        (demands.shortest, demands.likely, demands.longest),
        _LOCALITIES,
        (0, assumed.growth, 1),
        (0, assumed.likeness, 1),
        (0, 1) if demands.switches_in_doubt else (1,),
    ):
        mix = Assumptions(locality, assumed.pages, growth, likeness, switches)
        parts = terms(times[rank], known, mix)
        weights = total(*parts.values())
        error = error_of(weights, known, side)
        if error is None:
            return []
        added, busy = seconds_of(weights, known) + error, times[rank].busy_seconds
        ends.append(added / busy)
        if times[rank].is_parallel:
            # One thread may make all the calls, while the others wait for it.
            spread = seconds_of(parts["compute"], known)
            ends.append(spread / busy + (added - spread) / times[rank].seconds)
    return ends
