"""One section of the page for each family of benchmarks, with its figures and tables."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mitigauge.report.content.conditions import conditions_table, remarks
from mitigauge.report.content.gaps import Gap
from mitigauge.report.content.slowdowns import fastest_table, verdict_table
from mitigauge.report.content.split import Split, extras_table, split_table, splits
from mitigauge.report.content.tlb import tlb_tables
from mitigauge.report.families import FAMILIES, Family, family_of
from mitigauge.report.figures.sheet import Picture
from mitigauge.report.figures.verdicts import draw_verdicts, pages
from mitigauge.report.figures.working_set import draw_working_set
from mitigauge.report.table import Table
from mitigauge.report.view import View
from mitigauge.stats.result import Comparison, Timing

#: Of the verdict plot, for one family: enough for fio in ten configurations.
_MOST_PAGES = 12


@dataclass(frozen=True)
class Section:
    family: Family
    remarks: list[str]
    pictures: list[Picture]
    undrawn: bool
    #: Shown in full, unlike the details, which the reader unfolds.
    findings: list[Table]
    details: list[Table]
    #: Its benchmarks that have no timing at all.
    absent: list[str]


def sections(view: View, gaps: list[Gap], with_verdicts: bool) -> list[Section]:
    """`with_verdicts` is for a page whose first table cannot hold them all."""
    troubled = dict.fromkeys(name for gap in gaps for name in gap.benchmarks)
    absent = [name for name in troubled if name not in view.benchmarks]
    present = {family_of(name) for name in [*view.benchmarks, *absent]}
    if len(present) == 1 and FAMILIES[-1] in present:
        families = [replace(FAMILIES[-1], title="Benchmarks", meaning="")]
    else:
        families = [family for family in FAMILIES if family in present]
    names = (f"verdicts{number if number > 1 else ''}" for number in itertools.count(1))
    known = splits(view)
    rows = view.comparisons if with_verdicts else []
    return [_section(view, family, rows, absent, known, names) for family in families]


def _section(
    view: View,
    family: Family,
    rows: list[Comparison],
    absent: list[str],
    known: dict[Timing, Split],
    names: Iterator[str],
) -> Section:
    benchmarks = [name for name in view.benchmarks if family_of(name).name == family.name]
    batches = list(pages(view, benchmarks))
    pictures = [
        draw_verdicts(view, next(names), family.title, page, known)
        for page in batches[:_MOST_PAGES]
    ]
    curve = draw_working_set(view, benchmarks) if family.name == "working_set" else None
    details = [
        verdict_table(view, [row for row in rows if row.benchmark in benchmarks]),
        fastest_table(view, benchmarks),
        split_table(view, benchmarks, known),
        extras_table(view, benchmarks),
        conditions_table(view, benchmarks),
    ]
    return Section(
        family,
        remarks(view, benchmarks),
        [curve, *pictures] if curve else pictures,
        len(batches) > _MOST_PAGES,
        tlb_tables(view, benchmarks) if family.name == "tlb_flush" else [],
        [table for table in details if table.rows],
        [name for name in absent if family_of(name).name == family.name],
    )
