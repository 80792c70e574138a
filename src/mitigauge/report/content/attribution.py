"""Shows an attribution: each mitigation's share, and what switching it off would expose."""

from typing import NamedTuple

from mitigauge.attribution.shares import Breakdown, Share, excludes_zero
from mitigauge.report import wording
from mitigauge.report.table import Row, Table, make_table
from mitigauge.report.view import View, benchmark_order
from mitigauge.store.findings import Findings, Part

UNEXPLAINED = "Unexplained"
METHOD = (
    "Cost: the time saved by switching that one off in production, as a percentage of the time "
    "with all off. Share: its cost over the total. Intervals are 95%. Unexplained: the total less "
    "the parts; mitigations interact, so it and a cost can be negative."
)
NO_ADVICE = "These figures price the mitigations. They are not advice to switch any off."


class Line(NamedTuple):
    title: str
    share: Share
    #: None for what is unexplained.
    part: Part | None


def breakdowns(view: View) -> list[Breakdown]:
    found = view.attribution.benchmarks if view.attribution else ()
    return sorted(found, key=lambda each: benchmark_order(each.benchmark))


def _title(part: Part) -> str:
    if part.within:
        return f"of which {part.title}"
    return part.title if part.counted else f"{part.title} (overlaps)"


def lines(findings: Findings, breakdown: Breakdown) -> list[Line]:
    """Return a line for each part, one for what is unexplained, and one for the total."""
    total = Share(findings.total.configuration, breakdown.total, breakdown.total_interval)
    shares = zip(findings.parts, breakdown.parts, strict=True)
    return [
        *(Line(_title(part), share, part) for part, share in shares),
        Line(UNEXPLAINED, breakdown.unexplained, None),
        Line(findings.total.title, total, findings.total),
    ]


def whole_percent(fraction: float) -> str:
    return f"{round(fraction * 100)}%"


def share_text(share: Share) -> str:
    if share.share is None or share.share_interval is None:
        return ""
    low, high = (round(end * 100) for end in share.share_interval)
    return f"{whole_percent(share.share)} ({low} to {high})"


def share_table(view: View, most: int | None = None) -> Table:
    """Return the table of shares. With `most`, keep the costliest benchmarks that fit."""
    findings = view.attribution.findings if view.attribution else None
    every = shown = breakdowns(view)
    if findings and most is not None:
        room = max(1, most // (len(findings.parts) + 2))
        costliest = sorted(every, key=lambda each: (not each.has_total, -each.total))[:room]
        shown = [each for each in every if each in costliest]
    rows = [
        _row(each, line, each.warnings if line.part == findings.total else ())
        for each in shown
        if findings
        for line in lines(findings, each)
    ]
    legend = [METHOD]
    if rest := len(every) - len(shown):
        legend.insert(0, f"The report has {wording.count(rest, 'more benchmark')}.")
    return make_table(
        f"What each mitigation costs in production{view.mark}",
        ["Benchmark", "Mitigation", ">Cost", ">95% interval", ">Share (interval)"],
        rows,
        legend,
    )


def _row(breakdown: Breakdown, line: Line, notes: tuple[str, ...]) -> Row:
    share = line.share
    cost = "no timing" if share.cost is None else wording.percent(share.cost)
    cells = line.title, cost, wording.interval(share.interval), share_text(share)
    return Row((breakdown.benchmark, *cells), "", notes)


def exposure_table(view: View) -> Table:
    findings = view.attribution.findings if view.attribution else None
    rows = [
        Row((part.title, " ".join(part.arguments), ", ".join(part.cves)))
        for part in (findings.parts if findings else ())
    ]
    headings = ["Mitigation", "Measured with", "Would expose"]
    return make_table("What switching each off would expose", headings, rows, [NO_ADVICE])


def notes(view: View) -> list[str]:
    if not (found := view.attribution):
        return []
    return [
        *found.warnings,
        *(note.text for note in (found.findings.notes if found.findings else ())),
    ]


def clause(view: View) -> str:
    """Return the answer for the benchmark that loses most, or "" without an attribution."""
    every = breakdowns(view)
    if not every or not view.attribution or not (findings := view.attribution.findings):
        return ""
    costly = [each for each in every if each.confirmed]
    if not costly:
        what = every[0].benchmark if len(every) == 1 else f"any of {len(every)} benchmarks"
        return f"the data do not show that production's mitigations slow {what}{_unmeasured(view)}"
    worst = max(costly, key=lambda each: each.total)
    text = f"production's mitigations make {worst.benchmark} take {_amount(worst)}"
    if len(every) > 1:
        text += f", the most of {len(every)} benchmarks"
    text += _unmeasured(view)
    sure = [
        line
        for line in lines(findings, worst)[:-1]
        if (line.part is None or line.part.counted)
        and excludes_zero(line.share.share_interval)
        and (line.share.share or 0) > 0
    ]
    if not sure:
        return f"{text}; no single one's share can yet be told from zero"
    top = max(sure, key=lambda line: line.share.share or 0)
    whose = f"{top.title} accounts for" if top.part else "no single one explains"
    low, high = map(whole_percent, top.share.share_interval or ())
    return f"{text}; {whose} {whole_percent(top.share.share or 0)} of that ({low} to {high})"


def _amount(breakdown: Breakdown) -> str:
    ends = " and ".join(wording.percent(end, "-") for end in breakdown.total_interval or ())
    return f"{wording.percent(breakdown.total, '-')} longer (between {ends})"


def _unmeasured(view: View) -> str:
    findings = view.attribution.findings if view.attribution else None
    stuck = [n for n in (findings.notes if findings else ()) if n.kind in ("locked", "stays_on")]
    return f", not counting {len(stuck)} that cannot be switched off" if stuck else ""
