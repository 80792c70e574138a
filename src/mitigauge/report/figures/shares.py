"""Draws an attribution: each mitigation's cost as a bar with its interval, beside its CVEs."""

import itertools
import textwrap

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mitigauge.report import wording
from mitigauge.report.content.attribution import (
    METHOD,
    NO_ADVICE,
    Line,
    breakdowns,
    lines,
    share_text,
)
from mitigauge.report.figures.sheet import (
    BLUE,
    GREY,
    INK,
    MARGIN,
    MUTED,
    ORANGE,
    ROW,
    SKY,
    Picture,
    Sheet,
    inches,
    key,
    label,
)
from mitigauge.report.view import View

_PART, _NOT_SUMMED, _UNEXPLAINED, _TOTAL = BLUE, SKY, ORANGE, GREY
_KEYS = {
    _PART: "one part of the sum",
    _NOT_SUMMED: "not in the sum",
    _UNEXPLAINED: "unexplained",
    _TOTAL: "total",
}
_ROWS_A_PAGE, _MOST_PAGES = 36, 12
#: Widths in inches, and the height of a line of CVEs.
_COST, _SHARE, _CVES, _CVE_LINE = 0.7, 1.35, 3.1, 0.125
_CVES_A_LINE = 3


def draw_shares(view: View) -> list[Picture]:
    findings = view.attribution.findings if view.attribution else None
    if findings is None:
        return []
    panels = [(each, lines(findings, each)) for each in breakdowns(view)]
    size = max(1, _ROWS_A_PAGE // (len(findings.parts) + 5))
    pictures = []
    for page in range(min(-(-len(panels) // size), _MOST_PAGES)):
        sheet = Sheet(view, "What each mitigation costs in production")
        shown = panels[page * size : (page + 1) * size]
        used = {_colour(line, line is rows[-1]) for _, rows in shown for line in rows}
        keys = [key(text, marker="s", color=hue) for hue, text in _KEYS.items() if hue in used]
        sheet.legend([*keys, key("95% interval", linestyle="-", color=INK)])
        for breakdown, rows in shown:
            sheet.filled += 0.35
            sheet.heading(breakdown.benchmark)
            _panel(sheet, rows)
            sheet.paragraph(" ".join(breakdown.warnings), color=MUTED)
        name = f"shares{page + 1 if page else ''}"
        pictures.append(sheet.finish(name, f"{METHOD} {NO_ADVICE}"))
    return pictures


def _colour(line: Line, is_total: bool) -> str:
    if line.part is None:
        return _UNEXPLAINED
    return _TOTAL if is_total else _PART if line.part.counted else _NOT_SUMMED


def _cves(line: Line) -> list[str]:
    text = ", ".join(map(label, line.part.cves)) if line.part else ""
    return textwrap.wrap(text, 16 * _CVES_A_LINE, break_on_hyphens=False)


def _panel(sheet: Sheet, rows: list[Line]) -> None:
    cves = [*map(_cves, rows[:-1]), []]
    heights = [max(ROW, len(own) * _CVE_LINE + 0.08) for own in cves]
    middles = [end - h / 2 for end, h in zip(itertools.accumulate(heights), heights, strict=True)]
    left = MARGIN + max(inches(line.title for line in rows), 1.1) + 0.15
    cve_left = sheet.width - MARGIN - _CVES
    share_right = cve_left - 0.2
    cost_right = share_right - _SHARE
    axes = sheet.panel(left, max(cost_right - _COST - left, 1), sum(heights))
    axes.set_ylim(sum(heights), 0)
    axes.yaxis.set_visible(False)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    axes.axvline(0, color=MUTED, linewidth=0.8)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(lambda value, _: f"{round(value * 100, 4) or 0:g}%")
    for at, text, config in (
        (cost_right, "Cost", "right"),
        (share_right, "Share (interval)", "right"),
        (cve_left, "Switching it off would expose", "left"),
    ):
        sheet.text(at, sheet.filled - 0.1, text, color=MUTED, size=8, ha=config)
    for line, middle, own in zip(rows, middles, cves, strict=True):
        down, cost = sheet.filled + middle, line.share.cost
        style = {"ha": "right", "color": INK if not line.part or line.part.counted else MUTED}
        sheet.text(left - 0.1, down, label(line.title), **style)
        sheet.text(
            cost_right, down, "no timing" if cost is None else wording.percent(cost), **style
        )
        sheet.text(share_right, down, share_text(line.share), **style)
        sheet.text(cve_left, down, "\n".join(own), size=7.5, color=MUTED)
        _bar(axes, middle, line, _colour(line, line is rows[-1]))
    axes.use_sticky_edges = False
    sheet.filled += sum(heights) + 0.22


def _bar(axes: Axes, middle: float, line: Line, colour: str) -> None:
    if line.share.cost is not None:
        axes.barh(middle, line.share.cost, height=0.15, color=colour)
    if ends := line.share.interval:
        axes.plot(ends, [middle] * 2, color=INK, marker="|", markersize=5, linewidth=1)
