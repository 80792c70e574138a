"""Draws the working-set benchmarks as curves over the memory walked between system calls."""

import itertools
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mitigauge.report import wording
from mitigauge.report.content.details import PAGES
from mitigauge.report.figures.sheet import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    SKY,
    VERMILION,
    Picture,
    Sheet,
    inches,
    key,
)
from mitigauge.report.view import ConfigKey, View, configuration_of
from mitigauge.stats.result import Timing

_COLOURS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY)
_MARKERS = "os^DvPX"
_LEFT, _HEIGHT = 0.85, 1.7


class _Point(NamedTuple):
    mib: float
    pages: str
    seconds_a_pass: float
    timing: Timing


def draw_working_set(view: View, benchmarks: list[str]) -> Picture | None:
    """Draw the curves, or return None if no record gives the sizes."""
    points = [
        _Point(variant["mib"], variant["pages"], run["ns_per_pass"] / 1e9, timing)
        for timing, (measurement, run) in view.fastest_runs(benchmarks).items()
        if {"mib", "pages", "ns_per_pass"} <= {*(variant := measurement["parameters"]), *run}
    ]
    points.sort(key=lambda point: point.mib)
    if not points:
        return None
    sheet = Sheet(view, "System calls between walks over memory")
    styles = _styles(view, {configuration_of(point.timing) for point in points})
    columns = int(sheet.width // (inches(map(view.label, styles)) + 0.6)) or 1
    sheet.legend([key(view.label(config), **style) for config, style in styles.items()], columns)
    for group in dict.fromkeys(point.timing.group for point in points):
        own = [point for point in points if point.timing.group == group]
        _band(view, sheet, own, styles, slowdowns=False)
        if any(view.comparison(point.timing) for point in own):
            _band(view, sheet, own, styles, slowdowns=True)
    caption = "A pass is one system call and one walk over the working set."
    if any(row.interval for row in view.comparisons):
        caption += " Vertical lines are 95% intervals."
    return sheet.finish("working_set", caption)


def _styles(view: View, configs: set[ConfigKey]) -> dict[ConfigKey, dict[str, Any]]:
    """Choose a colour and a marker for each configuration, and a kind of line for each kernel."""
    ordered = sorted(configs, key=view.order_of)
    colours = itertools.chain([INK], itertools.cycle(_COLOURS))
    names = dict.fromkeys(config.name for config in ordered)
    looks = dict(zip(names, zip(colours, itertools.cycle(_MARKERS)), strict=False))
    kernels = dict.fromkeys(config.kernel for config in ordered)
    lines = dict(zip(kernels, itertools.cycle(["-", "--", ":", "-."])))
    return {
        config: {
            "color": colour,
            "marker": marker,
            "linestyle": lines[config.kernel],
            "markersize": 4,
        }
        for config in ordered
        for colour, marker in [looks[config.name]]
    }


def _band(
    view: View,
    sheet: Sheet,
    points: list[_Point],
    styles: dict[ConfigKey, Any],
    slowdowns: bool,
) -> None:
    """Draw a panel for each page size, all on one scale."""
    what = (
        f"Slowdown against {view.result.baseline}" if slowdowns else "Time of one pass, fastest run"
    )
    sheet.filled += 0.3
    sheet.heading(", ".join(filter(None, [what, points[0].timing.group])))
    sheet.filled += 0.16
    sizes = list(dict.fromkeys(point.mib for point in points))
    width, panels = (sheet.width - 0.2) / len(PAGES), []
    for column, (pages, title) in enumerate(PAGES.items()):
        own = [point for point in points if point.pages == pages]
        sheet.row_title(_LEFT + column * width, title if own else f"{title}: not measured")
        axes = sheet.panel(_LEFT + column * width, width - _LEFT, _HEIGHT)
        panels.append(axes)
        if column:
            axes.sharey(panels[0])
        for config, style in styles.items():
            curve = {sizes.index(p.mib): p for p in own if configuration_of(p.timing) == config}
            if slowdowns:
                _slowdowns(view, axes, curve, style)
            else:
                axes.plot(list(curve), [p.seconds_a_pass for p in curve.values()], **style)
        axes.set_xticks(range(len(sizes)), map(_size, sizes))
        axes.set(xlim=(-0.3, len(sizes) - 0.7), xlabel="working set")
        axes.grid(axis="y")
    if slowdowns:
        panels[0].yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        panels[0].yaxis.set_major_formatter(lambda y, _: f"{round(y * 100, 6) or 0:+g}%")
    else:
        times = [point.seconds_a_pass for point in points]
        panels[0].set_yscale("log" if max(times) > 100 * min(times) else "linear")
        panels[0].minorticks_off()
        panels[0].yaxis.set_major_formatter(lambda seconds, _: wording.tick(seconds))
    sheet.filled += _HEIGHT + 0.4


def _size(mib: float) -> str:
    return f"{mib * 1024:g} KiB" if 0 < mib < 1 else f"{mib:g} MiB"


def _slowdowns(view: View, axes: Axes, curve: dict[int, _Point], style: dict[str, Any]) -> None:
    rows = {x: row for x, point in curve.items() if (row := view.comparison(point.timing))}
    axes.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    axes.plot(list(rows), [row.slowdown for row in rows.values()], **style)
    for x, row in rows.items():
        if row.interval:
            axes.plot([x, x], row.interval, color=style["color"], linewidth=0.8, alpha=0.7)
