"""Defines a table of plain text, for the terminal, the page and the summary to lay out."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Column:
    name: str
    numeric: bool = False


@dataclass(frozen=True)
class Row:
    #: The first is the subject, which neighbouring rows may share.
    cells: tuple[str, ...]
    #: A verdict, which colours the last cell, or "".
    tone: str = ""
    #: Warnings, shown as footnotes.
    notes: tuple[str, ...] = ()
    #: In a table of verdicts, each cell's own, or "".
    tones: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[Column, ...]
    rows: tuple[Row, ...]
    legend: tuple[str, ...] = ()

    @property
    def footnotes(self) -> dict[str, int]:
        """Return each distinct note, with its number."""
        notes = dict.fromkeys(note for row in self.rows for note in row.notes)
        return {note: number for number, note in enumerate(notes, 1)}


def make_table(
    title: str, headings: Iterable[str], rows: Iterable[Row], legend: Iterable[str] = ()
) -> Table:
    """Make a table without its empty columns. A heading that starts with > marks numbers."""
    rows = tuple(rows)
    kept = {i: name for i, name in enumerate(headings) if any(row.cells[i] for row in rows)}
    return Table(
        title,
        tuple(Column(name.removeprefix(">"), name.startswith(">")) for name in kept.values()),
        tuple(Row(tuple(row.cells[i] for i in kept), row.tone, row.notes) for row in rows),
        tuple(filter(None, legend)),
    )
