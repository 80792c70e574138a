"""The verdict on a study: the statistics, what its plan still lacks, and the commands to run."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from mitigauge.errors import InputError
from mitigauge.stats import earned
from mitigauge.stats.baseline import UnknownBaseline
from mitigauge.stats.compare import compare
from mitigauge.stats.result import Caveat, Kind, Lack, LeftOut, Remedy, Result, Verdict
from mitigauge.stats.whole import some
from mitigauge.store.failures import (
    Gap,
    absent_nodes,
    exported_gaps,
    gaps,
    is_unproved,
    left_out,
    untried,
)
from mitigauge.store.study import Study, label_of

_COMMANDS = {
    Remedy.MORE_BOOTS: "mitigauge run --boots 5",
    Remedy.NAME_SOURCES: "mitigauge compare before=SOURCE after=SOURCE",
}
_NOT_PROVED = Caveat(
    Kind.STATE_NOT_PROVED,
    "Some runs come from another tool, so the state of their nodes is not proved. Each such file "
    "counts as one boot, unless it names its boots.",
)


def compare_runs(
    runs: pl.DataFrame, baseline: str | None, tolerance: float | None = None
) -> Result:
    try:
        result = compare(runs, baseline, tolerance)
    except UnknownBaseline as error:
        raise InputError(_with_command(str(error), "--baseline NAME")) from None
    rows = (replace(row, warnings=_advised(row.warnings)) for row in result.comparisons)
    return replace(result, comparisons=tuple(rows), warnings=_advised(result.warnings))


def compare_study(
    study: Study, baseline: str | None = None, tolerance: float | None = None
) -> Result:
    """Compare the runs. The whole is not ok while the study has a gap that they cannot show."""
    result = _with_left_out(study, compare_runs(study.runs, baseline, tolerance))
    if is_unproved(study):
        result = replace(result, warnings=(_NOT_PROVED, *result.warnings))
    if not (found := gaps(study)):
        return result
    lacks = tuple(dict.fromkeys([Lack.COMPLETE, *result.lacks]))
    told = _gaps_in_words(study, result, found) if result.comparisons or study.lost else ()
    return replace(
        result,
        verdict=earned.overall(lacks, result.verdict is Verdict.SLOWER),
        lacks=lacks,
        warnings=(*result.warnings, *told),
    )


def _gaps_in_words(study: Study, result: Result, found: set[Gap]) -> Iterator[Caveat]:
    """Failed jobs and unreadable files are named elsewhere."""
    timed = {(each.kernel, each.configuration, each.benchmark) for each in result.timings}
    lacking: dict[str, list[str]] = {}
    for kernel, name, benchmark in untried(study, timed):
        lacking.setdefault(label_of(kernel, name), []).append(benchmark)
    for label, names in lacking.items():
        yield Caveat(
            Kind.NOT_MEASURED,
            f"The plan has {', '.join(names)} in {label}, which no job has tried. "
            "Finish the campaign with mitigauge run --resume.",
        )
    yield from (Caveat(Kind.NOT_MEASURED, text) for text in study.lost)
    if (absent := absent_nodes(study)) and not result.warns(Kind.NODES_MISSING):
        yield Caveat(
            Kind.NODES_MISSING,
            f"Over a quarter of the planned nodes did not run both sides: {some(absent, 10)}. The "
            "change may be why. Finish the campaign with mitigauge run --resume.",
        )
    if exported_gaps(study) & {Gap.UNTRIED, Gap.NODES}:
        yield Caveat(
            Kind.NOT_MEASURED,
            "The source of an export lacked some of its measurements. To see which, give that "
            "source to mitigauge compare.",
        )
    if Gap.UNRESTORED in found:
        yield Caveat(
            Kind.NOT_RESTORED,
            "Not every node is verified back in production. Run: mitigauge restore",
        )


def _with_left_out(study: Study, result: Result) -> Result:
    """Give the reasons, which the runs alone do not hold."""
    groups: dict[tuple[str, str, str, bool], list[str]] = {}
    for cell in left_out(study):
        key = cell.kernel, cell.configuration, cell.reason, cell.is_needed
        groups.setdefault(key, []).append(cell.benchmark)
    found = [LeftOut(*key[:2], tuple(names), *key[2:]) for key, names in groups.items()]
    known = {key[:2] for key in groups}
    found += [each for each in result.left_out if (each.kernel, each.configuration) not in known]
    return replace(result, left_out=tuple(found))


def _advised(warnings: tuple[Caveat, ...]) -> tuple[Caveat, ...]:
    return tuple(
        Caveat(each.kind, _with_command(each.text, _COMMANDS[each.remedy])) if each.remedy else each
        for each in warnings
    )


def _with_command(advice: str, command: str) -> str:
    return f"{advice.removesuffix('.')}: {command}"
