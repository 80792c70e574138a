"""Writes report.html, summary.md and the figures: the same bytes for the same records."""

import re
from pathlib import Path

from mitigauge import __version__
from mitigauge.cost.result import Costs
from mitigauge.output import REPORT_MARKS, is_ours, require_ours
from mitigauge.report.content import attribution, campaigns, differences, journal, noise, slowdowns
from mitigauge.report.content.answer import answer
from mitigauge.report.content.changes import change_table, process_table
from mitigauge.report.content.conditions import remarks
from mitigauge.report.content.cost import cost_section
from mitigauge.report.content.gaps import Gap, find_gaps
from mitigauge.report.content.matrix import matrix_table
from mitigauge.report.content.progress import unfinished
from mitigauge.report.content.states import state_table
from mitigauge.report.figures.fastest import draw_fastest
from mitigauge.report.figures.shares import draw_shares
from mitigauge.report.figures.sheet import house_style
from mitigauge.report.html.markup import render_markdown, render_page
from mitigauge.report.html.sections import sections
from mitigauge.report.published import paper
from mitigauge.report.view import View
from mitigauge.settings.schema import Site
from mitigauge.stats.result import Result
from mitigauge.store.study import Study

_MOST_ROWS_ON_TOP, _MOST_ROWS_IN_SUMMARY = 60, 30


def write_report(
    study: Study, result: Result, folder: Path, site: Site | None = None, costs: Costs | None = None
) -> Path:
    """Returns the path of the page."""
    view, page = View(study, result, site), folder / "report.html"
    folder.mkdir(parents=True, exist_ok=True)
    gaps = find_gaps(view)
    parts = _parts(view, gaps, costs)
    planned = paper().figures if view.repeats_the_paper else ()
    with house_style():
        figures = [(figure, draw_fastest(view, figure, gaps)) for figure in planned]
        families = sections(view, gaps, len(view.comparisons) > _MOST_ROWS_ON_TOP)
        share_pictures = draw_shares(view)
    pictures = [*share_pictures, *(picture for _, picture in figures if picture)]
    pictures += [picture for family in families for picture in family.pictures]
    html = render_page(
        pictures,
        **parts,
        leading=slowdowns.leading_table(view, _MOST_ROWS_ON_TOP),
        shares=attribution.share_table(view),
        share_pictures=share_pictures,
        figures=figures,
        sections=families,
    )
    shares = attribution.share_table(view, _MOST_ROWS_IN_SUMMARY)
    tables = shares, matrix_table(view), slowdowns.leading_table(view, _MOST_ROWS_IN_SUMMARY)
    leading = next((table for table in tables if table.rows), shares)
    summary = render_markdown(**parts, leading=leading, doubts=slowdowns.doubts(view))
    files = {"summary.md": summary.encode(), page.name: html.encode()}
    for picture in pictures:
        files |= {f"{picture.name}.svg": picture.svg, f"{picture.name}.png": picture.png}
    _replace_report(folder, files)
    return page


def _parts(view: View, gaps: list[Gap], costs: Costs | None) -> dict[str, object]:
    settings = differences.machine_table(view)
    return {
        "version": __version__,
        "mark": view.mark,
        "guest_notice": view.guest_notice,
        "compared": bool(view.comparisons),
        "answer": answer(view, gaps),
        "unfinished": unfinished(view),
        "matrix": matrix_table(view),
        "cost": costs and cost_section(costs),
        "changes": change_table(view),
        "processes": process_table(view),
        "entry": view.entry,
        "alarms": journal.alarms(view),
        "left_drained": journal.left_drained(view),
        "source_notes": view.study.notes,
        "exposure": attribution.exposure_table(view),
        "attribution_notes": attribution.notes(view),
        "overview": campaigns.overview(view),
        "warnings": slowdowns.general_warnings(view),
        "remarks": remarks(view),
        "states": state_table(view),
        "state_notes": campaigns.state_notes(view),
        "locked": campaigns.locked(view),
        "published": slowdowns.published_table(view),
        "noise_floor": noise.noise_floor(view),
        "controls": noise.control_table(view),
        "odd_nodes": noise.odd_table(view),
        "no_odd_nodes": noise.no_odd_nodes(view),
        "settings": settings,
        "unchanged": differences.unchanged(view, settings),
        "mitigations": differences.mitigation_table(view),
        "gaps": gaps,
        "history": journal.history(view),
        "recipes": campaigns.recipes(view),
        "report_command": campaigns.report_command(view)
        + " --site S" * bool(view.site)
        + " --jobs FILE" * bool(costs),
    }


def _replace_report(folder: Path, files: dict[str, bytes]) -> None:
    """Write the files in place of an earlier report's, and of nobody else's."""
    earlier = {name for name, mark in REPORT_MARKS.items() if is_ours(folder / name, mark)}
    if "report.html" in earlier:
        page = (folder / "report.html").read_text(encoding="utf-8", errors="replace")
        figures = re.findall(r'<figure data-mitigauge="(\w+)">', page)
        earlier |= {f"{name}.{end}" for name in figures for end in ("svg", "png")}
    elif earlier:  # The page was removed, and only it said which figures were drawn.
        earlier |= files.keys() - REPORT_MARKS.keys()
    for name in sorted(files.keys() - earlier):
        require_ours(folder / name)
    # A figure that stayed would pass for this report's.
    for name in earlier - files.keys():
        (folder / name).unlink(missing_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
