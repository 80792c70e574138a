"""Draws the paper's figures 2, 3 and 4: each benchmark's fastest time in each configuration."""

import textwrap
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mitigauge.report import wording
from mitigauge.report.content.details import remarks
from mitigauge.report.content.gaps import GapEntry
from mitigauge.report.figures.sheet import (
    BLUE,
    GREY,
    INK,
    MARGIN,
    MUTED,
    ROW,
    Picture,
    Sheet,
    inches,
    key,
)
from mitigauge.report.published import PaperFigure
from mitigauge.report.view import View
from mitigauge.stats.result import Timing

_PUBLISHED: dict[str, Any] = {
    "marker": "D",
    "markersize": 5,
    "color": "white",
    "markeredgecolor": INK,
}
_NUMBERS = 1.4
_NARROWEST = 3.2


def draw_fastest(view: View, figure: PaperFigure, gaps: list[GapEntry]) -> Picture | None:
    """Draw one of the paper's figures, or return None if none of its benchmarks was measured."""
    timings = [t for t in view.timings if t.benchmark in figure.benchmarks and not t.is_control]
    if not timings:
        return None
    kernels = list(dict.fromkeys(config.kernel for config in view.configurations))
    left = MARGIN + inches(name for name, _ in _bars_of(view, timings)) + 0.25
    title = f"Figure {figure.number}. {figure.title}: the fastest of N runs"
    sheet = Sheet(view, title, left + _NARROWEST * len(kernels))
    rows = [row for row in view.comparisons if row.benchmark in figure.benchmarks]
    if any(view.published(row) is not None for row in rows):
        sheet.legend([key("the published slowdown, applied to this baseline", **_PUBLISHED)])
    for benchmark in figure.benchmarks:
        own = [timing for timing in timings if timing.benchmark == benchmark]
        for subject in dict.fromkeys(map(view.subject, own)):
            bars = _bars_of(view, [t for t in own if view.subject(t) == subject])
            _band(sheet, left, kernels, subject, bars)
        if not own:
            sheet.filled += 0.3
            sheet.heading(benchmark)
            why = (f"{gap.kind}: {gap.reason}" for gap in gaps if benchmark in gap.benchmarks)
            sheet.paragraph(textwrap.shorten(next(why, "Not measured."), 300), color=MUTED)
    against = f" Percentages are against {view.result.baseline}." if rows else ""
    caption = [f"Shorter is faster.{against}", *remarks(view, figure.benchmarks)]
    return sheet.finish(f"figure{figure.number}", " ".join(caption))


class _Bar(NamedTuple):
    """Holds the values that give a bar its length and both of its labels."""

    seconds: float
    #: The length of the baseline's bar for it.
    against: float | None = None
    published: float | None = None
    is_baseline: bool = False


def _bars_of(view: View, timings: list[Timing]) -> dict[tuple[str, str], _Bar]:
    """Return the bars, by their name and kernel.

    A time that is compared with only some of the baseline's runs, as after an interruption, comes
    with one more bar for those runs.
    """
    bars = {}
    shown = {(t.kernel, t.fastest_seconds) for t in timings if t.is_baseline}
    for timing in timings:
        place = timing.configuration, timing.kernel
        if not (row := view.comparison(timing)):
            is_grey = timing.is_baseline and bool(view.comparisons)
            bars[place] = _Bar(timing.fastest_seconds, is_baseline=is_grey)
            continue
        against, slowdown = row.baseline_fastest_seconds, view.published(row)
        if (row.baseline_kernel, against) not in shown:
            name = f"{row.baseline}, for {row.configuration}"
            bars[name, timing.kernel] = _Bar(against, is_baseline=True)
        bars[place] = _Bar(row.fastest_seconds, against, slowdown and against * (1 + slowdown))
    return bars


def _band(
    sheet: Sheet, left: float, kernels: list[str], title: str, bars: dict[tuple[str, str], _Bar]
) -> None:
    """Draw one benchmark, with a panel for each kernel, all on one scale."""
    names = list(dict.fromkeys(name for name, _ in bars))
    sheet.filled += 0.3
    sheet.heading(title)
    sheet.filled += 0.16 if len(kernels) > 1 else 0
    sheet.row_labels(left - 0.1, names)
    width = (sheet.width - left) / len(kernels)
    longest = max(max(bar.seconds, bar.published or 0) for bar in bars.values())
    for column, kernel in enumerate(kernels):
        start = left + column * width
        if len(kernels) > 1:
            sheet.row_title(start, kernel or "kernel not named")
        own = [bars.get((name, kernel)) for name in names]
        _draw(sheet.row_panel(start, width - _NUMBERS - 0.2, len(names)), own, longest)
        times = [wording.duration(bar.seconds) if bar else "none" for bar in own]
        sheet.row_labels(start + width - 0.85, times)
        slowdowns = [
            wording.percent(b.seconds / b.against - 1) if b and b.against else "" for b in own
        ]
        sheet.row_labels(start + width - 0.2, slowdowns, weight="bold")
    sheet.filled += len(names) * ROW + 0.2


def _draw(axes: Axes, bars: list[_Bar | None], longest: float) -> None:
    for position, bar in enumerate(bars):
        if bar:
            axes.barh(position, bar.seconds, height=0.66, color=GREY if bar.is_baseline else BLUE)
            if bar.published:
                axes.plot(bar.published, position, **_PUBLISHED)
    unit, scale = wording.time_unit(longest)
    axes.set_xlim(0, longest * 1.04)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda seconds, _: f"{seconds * scale:g} {unit}")
