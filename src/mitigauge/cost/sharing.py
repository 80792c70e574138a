"""Shares each node's time among the jobs on it, so that it gives at most one node-hour an hour.

A job's claim is the part of a node that it held: the largest of its CPUs, memory and GPUs.
"""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from mitigauge.cost.node_types import RESOURCES, NodeTypes
from mitigauge.cost.period import Floats
from mitigauge.errors import InputError

_UNITS = {"cpus": "CPUs", "memory": "MiB of memory", "gpus": "GPUs"}
_KIND = ("node_type", *RESOURCES)
#: A type's node-hours count as known if a doubt about its size moves them by less than this.
_SLIGHT = 0.02


def claims(jobs: pl.DataFrame, parts: pl.DataFrame) -> Floats:
    """Return each job's claim on each of its nodes. `parts` is as in NodeTypes.

    Where a node's CPUs are unknown, the claim is the job's number of CPUs. That fills the node, and
    the jobs that share it get parts in proportion to their CPUs.
    """
    place, nodes = jobs["place"].to_numpy(), jobs["nodes"].to_numpy()
    whole = np.bincount(parts["place"], parts["nodes"])
    shares = {}
    for key in set(RESOURCES) & set(jobs.columns):
        # An unknown size is NaN, which fmax passes over.
        mean = np.bincount(parts["place"], (parts[key] * parts["nodes"]).to_numpy()) / whole
        with np.errstate(divide="ignore", invalid="ignore"):
            shares[key] = jobs[key].to_numpy() / nodes / mean[place]
    largest = np.minimum(np.fmax.reduce(list(shares.values())), 1)
    by_count = np.maximum(jobs["cpus"].to_numpy() / nodes, 1)
    return np.asarray(np.where(shares["cpus"] > 0, largest, by_count))


def most_held(jobs: pl.DataFrame, parts: pl.DataFrame) -> pl.DataFrame:
    """For each type and size of node, return the most that one job had of one such node.

    The columns are most_cpus and the like, and is_filled if that is all of some resource.
    """
    keys = [key for key in RESOURCES if key in jobs.columns]
    most = {f"most_{key}": (pl.col(key) / pl.col("nodes")).max() for key in keys}
    plain = parts.filter(pl.col("place").is_unique() & (pl.col("node_type") != ""))
    by_place = jobs.lazy().group_by("place").agg(**most).collect(engine="streaming")
    found = plain.join(by_place, on="place").group_by(_KIND).agg(pl.max(*most)).sort(_KIND)
    fills = (pl.col(f"most_{key}") > 0.99 * pl.col(key) for key in keys)
    return found.with_columns(is_filled=pl.any_horizontal(fills).fill_null(False))


def require_known_sizes(
    jobs: pl.DataFrame,
    types: NodeTypes,
    most: pl.DataFrame,
    found: dict[str, float],
    hours_of: Callable[[Floats], dict[str, float]],
) -> None:
    """Refuse if the node-hours `found` depend on a size that is unknown, or that a job exceeds.

    Such a node is at least as large as its largest job, so the hours are worked out again for that.
    """
    if not (doubts := list(_doubts(most))):
        return
    least = {
        key: pl.when(_is_doubtful(key)).then(f"most_{key}").otherwise(key)
        for key in {key for _, key, _ in doubts}
    }
    parts = types.parts.join(most, on=_KIND, how="left", nulls_equal=True).with_columns(**least)
    other = hours_of(claims(jobs, parts))
    for name, hours in found.items():
        causes = {key: text for kind, key, text in doubts if kind == name}
        if causes and abs(other[name] - hours) > _SLIGHT * hours:
            low, high = sorted((hours, other[name]))
            raise InputError(
                f"The jobs on {name} may have used {low:,.0f} node-hours or {high:,.0f}, because "
                f"{', and '.join(causes.values())}. Set {' and '.join(causes)} in "
                f"[node_type.{name}] to what `scontrol show node` gives. If its nodes differ, "
                f"list each size in a table of its own. {types.silence}".rstrip()
            )


def _is_doubtful(key: str) -> pl.Expr:
    """Say whether a job held more of a resource than its node is known to have.

    Unknown CPUs are no doubt, since such a node counts whole while it is in use.
    """
    size = pl.col(key) if key == "cpus" else pl.col(key).fill_null(0)
    # sacct rounds memory to three digits, unless it is given --noconvert.
    return pl.col(f"most_{key}") > size * 1.01


def _doubts(most: pl.DataFrame) -> Iterator[tuple[str, str, str]]:
    """Yield the type, the resource and the cause of each doubt."""
    for key in (key for key in RESOURCES if f"most_{key}" in most.columns):
        rows = most.filter(_is_doubtful(key)).select("node_type", key, f"most_{key}")
        for name, size, held in rows.iter_rows():
            has = "an unknown amount" if size is None else f"only {size:,.0f}"
            yield name, key, f"a job had {held:,.0f} {_UNITS[key]} of a node that has {has}"


def node_seconds(jobs: pl.DataFrame, claimed: Floats, ranges: pl.DataFrame) -> Floats:
    """Return what each job got of its nodes.

    `jobs` has place, nodes, start, end, and `counted`, the seconds for which it ran between those.
    A claim is the part of each of its nodes that a job holds. `ranges` has the nodes of each place.
    """
    # Between two edges, all nodes ran the same jobs. So no list of nodes is ever spelled out.
    low, beyond = ranges["low"].to_numpy(), ranges["high"].to_numpy() + 1
    edges = np.union1d(low, beyond)
    reach = ranges.select(
        "place",
        first=np.searchsorted(edges, low).astype(np.uint32),
        beyond=np.searchsorted(edges, beyond).astype(np.uint32),
    )
    held = jobs.select("place").with_row_index("job").join(reach, on="place").drop("place")
    held = held.sort("first")
    cuts = np.searchsorted(held["first"].to_numpy(), np.arange(len(edges)))
    arriving = held.select("job", "beyond").to_numpy(order="c")
    start, end, counted = (jobs[name].to_numpy() for name in ("start", "end", "counted"))
    got, here = np.zeros(jobs.height), arriving[:0]
    for edge, width in enumerate(np.diff(edges)):
        here = np.concatenate([here[here[:, 1] > edge], arriving[cuts[edge] : cuts[edge + 1]]])
        if len(job := here[:, 0].astype(np.intp)):
            got[job] += width * _on_one_node(start[job], end[job], counted[job], claimed[job])
    listed = np.bincount(ranges["place"], beyond - low)[jobs["place"].to_numpy()]
    return np.asarray(got * jobs["nodes"].to_numpy() / listed)


def _on_one_node(start: Floats, end: Floats, counted: Floats, claimed: Floats) -> Floats:
    """Return the seconds of one node that each job got.

    While the claims add up to more than the node, each is cut in the same proportion.

    sacct does not say when a job was suspended, so such a job gets the time that the others leave.
    """
    moments = np.concatenate([start, end])
    order = np.argsort(moments)
    lengths = np.diff(moments[order])

    def load(parts: Floats) -> Floats:
        return np.cumsum(np.concatenate([parts, -parts])[order])[:-1]

    def during_each_job(seconds: Floats) -> Floats:
        so_far = np.zeros(len(moments))
        so_far[order[1:]] = np.cumsum(seconds)
        return so_far[len(start) :] - so_far[: len(start)]

    is_suspended = counted < end - start
    running = load(np.where(is_suspended, 0, claimed))
    got = claimed * during_each_job(lengths / np.maximum(running, 1))
    if is_suspended.any():
        spread = np.where(is_suspended, claimed * counted / (end - start), 0)
        waiting, room = load(spread), lengths * np.maximum(1 - running, 0)
        offered = np.divide(room, waiting, out=np.zeros(len(room)), where=waiting > 1e-9)
        left = np.minimum(spread * during_each_job(offered), np.minimum(claimed, 1) * counted)
        got = np.where(is_suspended, left, got)
    return got
