"""Lays the two sides of every comparison beside each other, boot by boot and node by node.

All comparisons share each frame, told apart by the column `comparison`. In column names, `a` is
the baseline and `b` the configuration.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from mitigauge.stats.boots import Boots
from mitigauge.stats.matching import Match

NODE = ("comparison", "node", "control")
BOOT = ("comparison", "cell", "node", "boot")


@dataclass(frozen=True)
class Pairing:
    #: The boots that count: as Boots.frame, with comparison, is_baseline, log, quota (how many of
    #: the node's runs fastest-of-N may take), node_runs and centre (the node's mean log there).
    boots: pl.DataFrame
    #: One row a node: paired, used, and for each side its boots, runs, mean and variance of logs.
    nodes: pl.DataFrame


def pair(boots: Boots, matches: Sequence[Match]) -> Pairing:
    sides = _members(matches).join(boots.frame, on="cell", maintain_order="left")
    sides = _even_out(sides.with_columns(log=pl.col("seconds").log()), boots)
    sides = sides.with_columns(key=_node_key())
    nodes = _choose_nodes(_by_node(sides))
    is_baseline = pl.col("is_baseline")
    wanted = "paired", "runs_a", "runs_b", "mean_a", "mean_b"
    used = sides.join(nodes.filter("used").select("key", *wanted), "key", maintain_order="left")
    used = used.with_columns(
        # With one thread, polars 1.44's min_horizontal gives one row here in place of a column.
        quota=pl.col("runs_a").clip(upper_bound=pl.col("runs_b")),
        node_runs=pl.when(is_baseline).then("runs_a").otherwise("runs_b"),
        centre=pl.when(is_baseline).then("mean_a").otherwise("mean_b"),
    )
    return Pairing(used.drop("key", "runs_a", "runs_b", "mean_b"), nodes.drop("key"))


def _node_key() -> pl.Expr:
    """NODE as one number, which takes far less memory to group and join by."""
    node = pl.col("node").cast(pl.Categorical).to_physical()
    return (pl.col("comparison").cast(pl.Int64) * 2 + pl.col("control")) * 2**32 + node


def _members(matches: Sequence[Match]) -> pl.DataFrame:
    rows = [
        (number, cell.cell, is_baseline)
        for number, match in enumerate(matches)
        for is_baseline, cells in (
            (True, (match.baseline, *match.baseline_controls)),
            (False, (match.cell, *match.controls)),
        )
        for cell in cells
    ]
    schema = {"comparison": pl.UInt32, "cell": pl.get_index_type(), "is_baseline": pl.Boolean}
    return pl.DataFrame(rows, schema=schema, orient="row")


def _even_out(sides: pl.DataFrame, boots: Boots) -> pl.DataFrame:
    """A boot with more runs has a lower minimum. Where one side usually has more runs a boot, take
    the minimum to be expected from as few as the other has, which no order of rows can change."""
    if sides["runs"].min() == sides["runs"].max():
        return sides.with_columns(evened=False)
    usual = (
        sides.group_by("comparison", "is_baseline")
        .agg(pl.col("runs").quantile(0.5, "lower").cast(pl.Int64))
        .group_by("comparison")
        .agg(drawn=pl.col("runs").min(), uneven=pl.col("runs").n_unique() > 1)
        .filter("uneven")
    )
    longer = sides.join(usual, on="comparison").filter(pl.col("runs") > pl.col("drawn"))
    if longer.is_empty():
        return sides.with_columns(evened=False)
    # The chance that a run is drawn, given that none of the faster ones was.
    chance = (pl.col("drawn") / (pl.col("runs") - pl.int_range(pl.len()))).clip(upper_bound=1)
    is_fastest = chance * (1 - chance).cum_prod().shift(1, fill_value=1)
    expected = (
        boots.runs_of(longer.select(*BOOT, "runs", "drawn"))
        .group_by(BOOT)
        .agg(expected=(pl.col("run_seconds").sort().log() * is_fastest).sum())
    )
    return (
        sides.join(expected, on=BOOT, how="left", maintain_order="left")
        .with_columns(log=pl.coalesce("expected", "log"), evened=pl.col("expected").is_not_null())
        .drop("expected")
    )


def _by_node(sides: pl.DataFrame) -> pl.DataFrame:
    columns, summaries = {}, {}
    for side, belongs in ("a", pl.col("is_baseline")), ("b", ~pl.col("is_baseline")):
        columns[f"log_{side}"] = pl.when(belongs).then("log")
        columns[f"runs_{side}"] = pl.when(belongs).then("runs")
        summaries[f"boots_{side}"] = pl.col(f"log_{side}").count()
        summaries[f"runs_{side}"] = pl.col(f"runs_{side}").sum()
        summaries[f"mean_{side}"] = pl.col(f"log_{side}").mean()
        summaries[f"variance_{side}"] = pl.col(f"log_{side}").var()
    by_node = sides.with_columns(**columns).group_by("key", maintain_order=True)
    nodes = by_node.agg(pl.col(NODE).first(), **summaries)
    return nodes.with_columns(pl.col("boots_a", "boots_b").cast(pl.Int64))


def _choose_nodes(nodes: pl.DataFrame) -> pl.DataFrame:
    """Pairs the nodes seen on both sides, unless they are a stray one or two among many."""
    on_a, on_b, subject = pl.col("boots_a") > 0, pl.col("boots_b") > 0, ~pl.col("control")
    shared, count_a, count_b = (
        (subject & seen).sum().over("comparison") for seen in (on_a & on_b, on_a, on_b)
    )
    return nodes.with_columns(
        paired=(shared >= 3) | (2 * shared >= pl.min_horizontal(count_a, count_b))
    ).with_columns(used=pl.when("paired").then(on_a & on_b).otherwise(subject))
