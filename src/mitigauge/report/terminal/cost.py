"""Prints the tables and sentences of `mitigauge cost`."""

from rich.console import Console

from mitigauge.cost.result import Costs
from mitigauge.report import wording
from mitigauge.report.content import cost as content
from mitigauge.report.table import Row, make_table
from mitigauge.report.terminal.console import print_paragraphs, print_table, say
from mitigauge.text import printable


def print_costs(costs: Costs) -> None:
    console, ranked = Console(), content.ranked(costs)
    for cost in ranked:
        for table in content.tables(costs, cost):
            print_table(console, table)
    if hints := content.hints(costs):
        say(console, "To count the largest work that is left out:", style="bold")
        for hint in hints:
            print(f"\n{printable(hint)}")
        print()
    # On its side, since a terminal is narrow.
    totals = content.total_table(costs)
    rows = (
        Row((row.cells[0], column.name, cell))
        for row in totals.rows
        for column, cell in zip(totals.columns[1:], row.cells[1:], strict=True)
        if cell
    )
    headings = ["Configuration", "What", "Amount"]
    print_table(console, make_table(totals.title, headings, rows, totals.legend))
    print_paragraphs(console, [f"Warning: {text}" for text in content.warnings(costs)])
    notes = [costs.note] if costs.note else []
    if costs.emulated:
        notes.append(wording.EMULATED)
    print_paragraphs(console, notes)
    for cost in ranked:
        say(console, content.sentence(costs, cost), style="bold", hanging="")
