"""Shares each node's time among the jobs on it, so that it gives at most one node-hour an hour."""

import numpy as np
import polars as pl

from mitigauge.cost.period import Floats


def node_seconds(jobs: pl.DataFrame, claims: Floats, ranges: pl.DataFrame) -> Floats:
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
            got[job] += width * _on_one_node(start[job], end[job], counted[job], claims[job])
    listed = np.bincount(ranges["place"], beyond - low)[jobs["place"].to_numpy()]
    return np.asarray(got * jobs["nodes"].to_numpy() / listed)


def _on_one_node(start: Floats, end: Floats, counted: Floats, claims: Floats) -> Floats:
    """While the claims add up to more than the node, each is cut in the same proportion.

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
    running = load(np.where(is_suspended, 0, claims))
    got = claims * during_each_job(lengths / np.maximum(running, 1))
    if is_suspended.any():
        spread = np.where(is_suspended, claims * counted / (end - start), 0)
        waiting, room = load(spread), lengths * np.maximum(1 - running, 0)
        offered = np.divide(room, waiting, out=np.zeros(len(room)), where=waiting > 1e-9)
        left = np.minimum(spread * during_each_job(offered), np.minimum(claims, 1) * counted)
        got = np.where(is_suspended, left, got)
    return got
