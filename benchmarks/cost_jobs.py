"""Writes made-up accounting, as `sacct --parsable2` prints it: cost_jobs.py JOBS FILE [--steps]"""

import sys

import numpy as np
import polars as pl

NAMES = ["gmx_run", "md_equil", "vasp", "wrf", "python", "sweep", "train", "interactive"]
NODES = 4000


def clock(seconds: pl.Expr) -> pl.Expr:
    days = seconds // 86400
    rest = (seconds % 86400 * 10**9).cast(pl.Time).dt.to_string("%H:%M:%S")
    return pl.when(days > 0).then(pl.format("{}-{}", days, rest)).otherwise(rest)


def moment(seconds: pl.Expr) -> pl.Expr:
    return pl.from_epoch(seconds).dt.to_string("%Y-%m-%dT%H:%M:%S")


def jobs(first: int, count: int) -> pl.DataFrame:
    """Every name is different, and one in 1,000 holds a bar. A fifth of the jobs span nodes."""
    random = np.random.default_rng(first)
    drawn = pl.DataFrame(
        {
            "id": np.arange(first, first + count) + 10**6,
            "name": random.choice(NAMES, count),
            "account": random.integers(0, 300, count),
            "start": random.integers(0, 365 * 86400, count) + 1767225600,
            "seconds": random.lognormal(7, 2, count).clip(1, 7 * 86400).astype(int),
            "node": random.integers(1, NODES - 64, count),
            "nodes": np.where(random.random(count) < 0.2, random.integers(2, 32, count), 1),
            "cpus": random.choice([1, 4, 10, 40], count),
        }
    )
    node, nodes, start, seconds = map(pl.col, ("node", "nodes", "start", "seconds"))
    low, high, stray = (
        each.cast(pl.String).str.zfill(4) for each in (node, node + nodes - 2, node + 40)
    )
    return drawn.select(
        JobID="id",
        JobName=pl.format(
            "{}{}{}",
            "name",
            pl.when(pl.col("id") % 1000 == 0).then(pl.lit("|")).otherwise(pl.lit("_")),
            "id",
        ),
        Account=pl.format("project{}", "account"),
        User=pl.format("user{}", pl.col("account") * 3),
        Partition=pl.when(node <= NODES // 2).then(pl.lit("cpu")).otherwise(pl.lit("long")),
        State=pl.lit("COMPLETED"),
        Start=moment(start),
        End=moment(start + seconds),
        Elapsed=clock(seconds),
        Timelimit=clock((seconds // 3600 + 1) * 3600),
        NNodes=nodes,
        AllocCPUS=pl.when(nodes > 1).then(nodes * 40).otherwise("cpus"),
        NodeList=pl.when(nodes > 1)
        .then(pl.format("c[{}-{},{}]", low, high, stray))
        .otherwise("c" + low),
    )


def with_steps(allocations: pl.DataFrame) -> pl.DataFrame:
    """Without --allocations, sacct follows each job with its batch step and its extern step."""
    blank = dict.fromkeys(("User", "Partition", "Timelimit"), pl.lit(None, pl.String))
    own = allocations.with_row_index().with_columns(pl.col("JobID").cast(pl.String))
    steps = (
        own.with_columns(JobID=pl.col("JobID") + f".{name}", JobName=pl.lit(name), **blank)
        for name in ("batch", "extern")
    )
    return pl.concat([own, *steps]).sort("index", maintain_order=True).drop("index")


total = int(sys.argv[1])
with open(sys.argv[2], "wb") as file:
    for first in range(0, total, 500_000):
        part = jobs(first, min(500_000, total - first))
        part = with_steps(part) if "--steps" in sys.argv else part
        part.write_csv(file, separator="|", quote_style="never", include_header=not first)
