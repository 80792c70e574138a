"""Reduces each boot to its fastest run, and sorts the boots into cells that may be pooled."""

from dataclasses import dataclass

import polars as pl

from mitigauge.errors import InputError
from mitigauge.stats.units import SECONDS, Unit, units_of
from mitigauge.store.study import varies

#: These must agree across a comparison.
SETTING = ("cpu", "work", "emulated")
#: These must agree within a configuration.
STATE = ("release", "mitigations", "microcode")
_IDENTITY = ("benchmark", "kernel", "configuration", *SETTING, *STATE, "control")

MAX_CELLS = 200_000


@dataclass(frozen=True)
class Cell:
    """The runs of one benchmark and configuration that agree in every field of identity."""

    cell: int
    benchmark: str
    kernel: str
    configuration: str
    cpu: str
    work: str
    emulated: bool
    release: str
    mitigations: str
    microcode: str
    control: bool
    fastest: float
    runs: int
    nodes: int
    boots: int
    unit: Unit

    @property
    def label(self) -> str:
        return f"{self.kernel}/{self.configuration}" if self.kernel else self.configuration


@dataclass(frozen=True)
class Boots:
    cells: tuple[Cell, ...]
    #: One row a boot: cell, node, boot, control, seconds, runs, round, reused (by a later round).
    frame: pl.DataFrame
    _runs: pl.DataFrame
    _keys: pl.DataFrame

    def runs_of(self, boots: pl.DataFrame) -> pl.DataFrame:
        """Some rows of the frame, each spread into its runs (`run_seconds`) in measured order."""
        keys = [name for name in self._keys.columns if name != "cell"]
        return (
            self._runs.lazy()
            .select(*keys, "node", "boot", run_seconds="seconds")
            .filter(pl.col("node").is_in(boots["node"].unique().implode()))
            .join(self._keys.lazy(), on=keys, maintain_order="left")
            .drop(keys)
            .join(boots.lazy(), on=["cell", "node", "boot"], maintain_order="left")
            .collect()
        )


def reduce_to_boots(runs: pl.DataFrame) -> Boots:
    # Grouping is most of the cost of a large study, so leave out the columns that never vary.
    keys = [name for name in _IDENTITY if name == "benchmark" or varies(runs, name)]
    first = runs.head(1).row(0, named=True)
    constants = {name: pl.lit(first[name]) for name in _IDENTITY if name not in keys}
    units, boots = units_of(runs), _fastest_of_each_boot(runs, keys)
    cells = (
        boots.group_by(keys)
        .agg(
            fastest=pl.col("seconds").min(),
            runs=pl.col("runs").sum(),
            nodes=pl.col("node").n_unique(),
            boots=pl.len(),
        )
        .sort(keys)
        .with_row_index("cell")
    )
    if cells.height > MAX_CELLS:
        raise InputError(
            f"The runs hold {cells.height:,} different pairs of benchmark and configuration; the "
            f"limit is {MAX_CELLS:,}. Check that the columns are under the right headings."
        )
    numbers = cells.select("cell", *keys)
    frame = boots.join(numbers, on=keys).with_columns(
        constants.get("control", pl.col("control")).alias("control")
    )
    rows = cells.with_columns(**constants).iter_rows(named=True)
    return Boots(
        tuple(Cell(**row, unit=units.get(row["benchmark"], SECONDS)) for row in rows),
        frame.select("cell", "node", "boot", "control", "seconds", "runs", "round", "reused")
        # A fixed order makes every later sum, and so the result, the same to the last digit.
        .sort("cell", "node", "boot"),
        runs,
        numbers,
    )


def _fastest_of_each_boot(runs: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    by_boot = runs.lazy().group_by(*keys, "node", "boot")
    fastest = pl.col("seconds").min(), pl.len().cast(pl.Int64).alias("runs")
    if runs.select(pl.col("round").is_null().all()).item():
        boots = by_boot.agg(fastest).with_columns(round=pl.lit(None, pl.Int64), reused=False)
    else:
        boots = by_boot.agg(*fastest, pl.col("round").min(), last=pl.col("round").max())
        boots = boots.with_columns(reused=pl.col("round").ne_missing(pl.col("last")))
    return boots.collect(engine="streaming")
