"""The verdict on a study: the statistics, what its plan still lacks, and the commands to run."""

from dataclasses import replace

import polars as pl

from mitigauge.errors import InputError
from mitigauge.stats.baseline import UnknownBaseline
from mitigauge.stats.compare import compare
from mitigauge.stats.result import Caveat, Kind, LeftOut, Remedy, Result, Verdict
from mitigauge.store.failures import Gap, exported_gaps, is_unproved, left_out, untried
from mitigauge.store.study import Study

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
    """Nothing is ok while a planned benchmark has not been tried."""
    result = compare_runs(study.runs, baseline, tolerance)
    if is_unproved(study):
        result = replace(result, warnings=(_NOT_PROVED, *result.warnings))
    result = _with_left_out(study, result)
    timed = {(each.kernel, each.configuration, each.benchmark) for each in result.timings}
    lacking: dict[str, list[str]] = {}
    for kernel, name, benchmark in untried(study, timed):
        lacking.setdefault(f"{kernel}/{name}".lstrip("/"), []).append(benchmark)
    texts = [
        f"The plan has {', '.join(names)} in {label}, which no job has tried. "
        "Finish the campaign with mitigauge run --resume."
        for label, names in lacking.items()
    ]
    texts += study.lost
    if Gap.UNTRIED in exported_gaps(study):
        texts.append(
            "The source of an export lacked some of its measurements. To see which, give that "
            "source to mitigauge compare."
        )
    if not (texts and (result.comparisons or study.lost)):
        return result
    more = (Caveat(Kind.NOT_MEASURED, text) for text in texts)
    verdict = Verdict.INCONCLUSIVE if result.verdict is Verdict.OK else result.verdict
    return replace(result, verdict=verdict, warnings=(*result.warnings, *more))


def _with_left_out(study: Study, result: Result) -> Result:
    """Give the reasons, which the runs alone do not hold."""
    groups: dict[tuple[str, str, str, bool], list[str]] = {}
    for cell in left_out(study):
        key = cell.kernel, cell.configuration, cell.reason, cell.is_needed
        groups.setdefault(key, []).append(cell.benchmark)
    found = [LeftOut(*key[:2], tuple(names), *key[2:]) for key, names in groups.items()]
    known = {key[:2] for key in groups}
    found += [each for each in result.left_out if (each.kernel, each.configuration) not in known]
    is_withheld = result.verdict is Verdict.OK and any(each.withholds_ok for each in found)
    verdict = Verdict.INCONCLUSIVE if is_withheld else result.verdict
    return replace(result, verdict=verdict, left_out=tuple(found))


def _advised(warnings: tuple[Caveat, ...]) -> tuple[Caveat, ...]:
    return tuple(
        Caveat(each.kind, _with_command(each.text, _COMMANDS[each.remedy])) if each.remedy else each
        for each in warnings
    )


def _with_command(advice: str, command: str) -> str:
    return f"{advice.removesuffix('.')}: {command}"
