"""Counts the nodes of millions of Slurm host lists without spelling them out.

A node is a number: its stem's hash above its own digits. A list is then a few ranges of numbers.
The digits get a 1 in front, because c01 and c001 are two nodes.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mitigauge.settings.values import expand_nodes

Numbers = NDArray[np.int64]

_RANGE = r"[0-9]{1,7}(?:-[0-9]{1,7})?"
_PART = rf"[A-Za-z0-9_.-]*[A-Za-z_.-](?:\[{_RANGE}(?:,{_RANGE})*\]|[0-9]{{0,7}})"
_DIGITS = 7


class BadHostList(ValueError):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.text = text


def ranges(lists: pl.Series) -> pl.DataFrame:
    """Return the lists as ranges of numbers, or raise BadHostList.

    The columns are `list` (its index), `low` and `high`.
    """
    frame = pl.DataFrame({"text": lists}).with_row_index("list")
    odd = lists.filter(~lists.str.contains(rf"^{_PART}(?:,{_PART})*$"))
    if len(odd):
        # Such as rack[1-2]n[1-4] or cn[1-2]-ib, which Slurm itself seldom prints.
        spelled = {text: ",".join(_expanded(text)) for text in odd}
        frame = frame.with_columns(pl.col("text").replace(spelled))
    part, span = pl.col("text"), pl.col("span")
    number = span.str.split_exact("-", 1).struct
    ends = {"low": number[0], "high": pl.coalesce(number[1], number[0])}
    bracket = part.str.splitn("[", 2).struct
    stem = pl.when(bracket[1].is_null()).then(part.str.strip_chars_end("0123456789"))
    found = (
        frame.lazy()
        .with_columns(part.str.extract_all(r"[^,\[]+(?:\[[^\]]*\])?"))
        .explode("text", empty_as_null=False)
        .with_columns(stem=stem.otherwise(bracket[0]))
        .with_columns(
            span=part.str.strip_prefix(pl.col("stem")).str.strip_chars("[]").str.split(",")
        )
        .explode("span", empty_as_null=False)
        .select("list", "stem", **ends)
        .pipe(_numbered)
        .collect()
    )
    if len(backwards := found.filter(pl.col("high") < pl.col("low"))):
        raise BadHostList(lists[backwards["list"][0]])
    return found


def _numbered(spans: pl.LazyFrame) -> pl.LazyFrame:
    """Turn ends that are text into numbers. c[8-12] gives a range for each number of digits."""
    ends = pl.col("low"), pl.col("high")
    fewest, most = (end.str.len_bytes().clip(0, _DIGITS) for end in ends)
    low, high = (end.cast(pl.Int64, strict=False).fill_null(0) % 10**_DIGITS for end in ends)
    power = pl.lit(10, pl.Int64).pow(pl.col("digits"))
    base = (pl.col("stem").hash() % 2**38).cast(pl.Int64) * 2 * 10**_DIGITS + power
    return (
        spans.with_columns(digits=pl.int_ranges(fewest, pl.max_horizontal(fewest, most) + 1))
        .explode("digits", empty_as_null=False)
        .select(
            "list",
            low=base + pl.when(pl.col("digits") == fewest).then(low).otherwise(power // 10),
            high=base + pl.min_horizontal(high, power - 1),
        )
    )


def _expanded(text: str) -> list[str]:
    try:
        return expand_nodes(text)
    except ValueError:
        raise BadHostList(text) from None


def each_number(names: pl.Series) -> pl.Series:
    """Return the number of each of these nodes."""
    return ranges(names).sort("list")["low"]


def numbers(names: Iterable[str]) -> Numbers:
    """Return the numbers of these nodes, sorted. What is not the name of one node is skipped."""
    given = pl.Series(list(names), dtype=pl.String)
    return np.sort(each_number(given.filter(given.str.contains(r"^[A-Za-z0-9_.-]+$"))).to_numpy())


def described(found: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """Cut ranges into pieces of like nodes, and add what is known of each, or nulls.

    `known` has a row for each of some nodes, sorted by its column `number`.
    """
    number, facts = pl.col("number"), pl.struct(pl.exclude("number"))
    runs = known.filter((number.diff() != 1).fill_null(True) | facts.ne_missing(facts.shift()))
    after = known.filter((number.diff(-1) != -1).fill_null(True)).select(number + 1)
    runs = pl.concat([pl.DataFrame({"number": [-1]}), runs, after], how="diagonal").sort("number")
    edges = np.append(runs["number"].to_numpy(), np.iinfo(np.int64).max)
    first, beyond = (np.searchsorted(edges, found[end], "right") for end in ("low", "high"))
    pieces = found.with_columns(run=pl.int_ranges(pl.Series(first - 1), pl.Series(beyond)))
    pieces = pieces.explode("run", empty_as_null=False)
    run = pieces["run"].to_numpy()
    return pieces.drop("run").with_columns(
        *runs.drop("number")[run],
        low=np.maximum(pieces["low"].to_numpy(), edges[run]),
        high=np.minimum(pieces["high"].to_numpy(), edges[run + 1] - 1),
    )


def count_among(found: pl.DataFrame, members: Numbers) -> Numbers:
    """Count the members that each range holds."""
    return np.searchsorted(members, found["high"], "right") - np.searchsorted(members, found["low"])


def sizes(found: pl.DataFrame) -> Numbers:
    return (found["high"] - found["low"] + 1).to_numpy()


def merged(found: pl.DataFrame) -> pl.DataFrame:
    """Return the same nodes, in ranges that do not overlap."""
    is_new = pl.col("low") > pl.col("high").cum_max().shift(1, fill_value=-1)
    runs = found.sort("low").group_by(run=is_new.cum_sum())
    return runs.agg(pl.col("low").min(), pl.col("high").max()).drop("run")
