"""Keeps an --output from replacing a file that mitigauge did not write."""

from pathlib import Path

from mitigauge.errors import InputError

#: The files of a report, each with a text that mitigauge writes near its start.
REPORT_MARKS = {"report.html": "<title>mitigauge", "summary.md": "## mitigauge: "}
_START_BYTES = 1 << 20


def is_ours(path: Path, mark: str) -> bool:
    """Say whether this is a file with the mark near its start."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark.encode() in file.read(_START_BYTES)


def require_ours(path: Path, mark: str | None = None) -> None:
    """Refuse a file that has contents, unless they include the mark."""
    if path.is_file() and path.stat().st_size and not (mark and is_ours(path, mark)):
        raise InputError(
            f"{path} exists, and mitigauge did not write it. Move it, or give another --output."
        )
