"""Says in words what keeps a row from being ok, and what would decide it."""

from collections.abc import Iterator

from mitigauge.report import wording
from mitigauge.stats.result import Comparison, Lack

#: The lacks that more of the same measuring cannot cure, each as a clause.
DOUBTS = {
    Lack.NODES: "under three quarters of the nodes ran both sides",
    Lack.CHANGE: "nothing shows that the update was made",
    Lack.QUIET: "other processes disturbed a measurement, and its repeat too",
    Lack.MEAN: "the mean time grew by more than the tolerance",
    Lack.COPY: "the baseline differs from its own copy",
    Lack.EVERY_NODE: "some nodes are plainly slower",
}


def doubts(row: Comparison) -> Iterator[str]:
    """Yield a clause for each of the row's lacks in DOUBTS, with its figures."""
    for lack in (each for each in row.lacks if each in DOUBTS):
        detail = ""
        if lack is Lack.MEAN:
            detail = f" ({wording.percent(row.mean_slowdown)}), so some runs slow down"
        elif lack is Lack.EVERY_NODE:
            named = (f"{each.node} {wording.percent(each.slowdown)}" for each in row.slower_nodes)
            detail = f" ({', '.join(named)})"
        yield DOUBTS[lack] + detail


def why_undecided(row: Comparison) -> str:
    """Return what an inconclusive row lacks, or "" where its warnings say it all."""
    sentences = [f"Not ok, because {clause}." for clause in doubts(row)]
    if {Lack.TOO_NOISY, Lack.TOO_NEAR}.intersection(row.lacks):
        sentences += [f"It is {imprecision(row)}.", _outlook(row)]
    return " ".join(sentences)


def imprecision(row: Comparison) -> str:
    return "too noisy" if Lack.TOO_NOISY in row.lacks else "too near the tolerance"


def _outlook(row: Comparison) -> str:
    entries = "trials" if row.trials else "boots"
    if row.trials_needed:
        return f"About {wording.count(row.trials_needed, 'more trial')} should decide it."
    if row.boots_needed:
        return (
            f"About {wording.count(row.boots_needed, 'more boot')} of each node should decide it."
        )
    if row.needs_nodes:
        return f"More {entries} of these nodes are unlikely to decide it."
    return f"These data cannot say how many {entries} would decide it."
