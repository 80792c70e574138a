"""Figures 2, 3 and 4: the fastest time of each benchmark, by kernel and configuration."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mitigauge.report import wording
from mitigauge.report.content.conditions import remarks
from mitigauge.report.content.gaps import Gap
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


def draw_fastest(view: View, figure: PaperFigure, gaps: list[Gap]) -> Picture | None:
    """None if none of the figure's benchmarks was measured."""
    timings = [t for t in view.timings if t.benchmark in figure.benchmarks and not t.is_control]
    if not timings:
        return None
    kernels = list(dict.fromkeys(config.kernel for config in view.configurations))
    left = MARGIN + inches(timing.configuration for timing in timings) + 0.25
    title = f"Figure {figure.number}. {figure.title}: the fastest of N runs"
    sheet = Sheet(view, title, left + _NARROWEST * len(kernels))
    rows = [row for row in view.comparisons if row.benchmark in figure.benchmarks]
    if any(view.published(row) is not None for row in rows):
        sheet.legend([key("the published slowdown, applied to this baseline", **_PUBLISHED)])
    for benchmark in figure.benchmarks:
        own = [timing for timing in timings if timing.benchmark == benchmark]
        for subject in dict.fromkeys(map(view.subject, own)):
            _band(view, sheet, left, kernels, [t for t in own if view.subject(t) == subject])
        if not own:
            sheet.filled += 0.3
            sheet.heading(benchmark)
            why = (f"{gap.kind}: {gap.reason}" for gap in gaps if benchmark in gap.benchmarks)
            sheet.paragraph(textwrap.shorten(next(why, "Not measured."), 300), color=MUTED)
    against = f" Percentages are against {view.result.baseline}." if rows else ""
    caption = [f"Shorter is faster.{against}", *remarks(view, figure.benchmarks)]
    return sheet.finish(f"figure{figure.number}", " ".join(caption))


def _band(view: View, sheet: Sheet, left: float, kernels: list[str], timings: list[Timing]) -> None:
    """One benchmark: a panel a kernel, all on one scale."""
    names = list(dict.fromkeys(timing.configuration for timing in timings))
    sheet.filled += 0.3
    sheet.heading(view.subject(timings[0]))
    sheet.filled += 0.16 if len(kernels) > 1 else 0
    sheet.row_labels(left - 0.1, names)
    width = (sheet.width - left) / len(kernels)
    longest = max(max(_fastest(view, t), _published(view, t) or 0) for t in timings)
    for column, kernel in enumerate(kernels):
        start = left + column * width
        if len(kernels) > 1:
            sheet.row_title(start, kernel or "kernel not named")
        own = {timing.configuration: timing for timing in timings if timing.kernel == kernel}
        axes = sheet.row_panel(start, width - _NUMBERS - 0.2, len(names))
        _bars(view, axes, [own.get(name) for name in names], longest)
        rows = [view.comparison(own[name]) if name in own else None for name in names]
        times = [wording.duration(_fastest(view, own[n])) if n in own else "none" for n in names]
        sheet.row_labels(start + width - 0.85, times)
        slowdowns = [wording.percent(row.fastest_slowdown) if row else "" for row in rows]
        sheet.row_labels(start + width - 0.2, slowdowns, weight="bold")
    sheet.filled += len(names) * ROW + 0.2


def _bars(view: View, axes: Axes, timings: list[Timing | None], longest: float) -> None:
    for position, timing in enumerate(timings):
        if timing:
            colour = GREY if timing.is_baseline and view.comparisons else BLUE
            axes.barh(position, _fastest(view, timing), height=0.66, color=colour)
            if published := _published(view, timing):
                axes.plot(published, position, **_PUBLISHED)
    unit, scale = wording.time_unit(longest)
    axes.set_xlim(0, longest * 1.04)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda seconds, _: f"{seconds * scale:g} {unit}")


def _fastest(view: View, timing: Timing) -> float:
    row = view.comparison(timing)
    return (row or timing).fastest_seconds


def _published(view: View, timing: Timing) -> float | None:
    row = view.comparison(timing)
    slowdown = view.published(row) if row else None
    return row.baseline_fastest_seconds * (1 + slowdown) if row and slowdown else None
