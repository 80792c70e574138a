"""Writes and reads a campaign's journal, and tells from it whether the nodes are back."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TypedDict

from mitigauge.store.documents import parse, parsed, read_bytes

_ENDINGS = ("restored", "left_drained", "not_restored")


class Event(TypedDict):
    """This is a line of the journal. Most kinds have only some of the details."""

    time: str
    event: str
    text: str
    node: str
    nodes: list[str]
    round: int | None
    configuration: str
    #: Only resuming needs these: a flash's side, a step's feature, and a scouted boot's State.
    side: str
    feature: str
    state: object | None


def log_event(campaign: Path, event: str, text: str, **details: object) -> None:
    """Add a line to a campaign's journal."""
    time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    line = json.dumps({"time": time, "event": event, "text": text, **details}) + "\n"
    with (campaign / "journal.jsonl").open("a+b") as journal:
        # A full disk may have cut the last line short.
        journal.seek(max(0, journal.tell() - 1))
        if journal.read(1) not in b"\n":
            line = "\n" + line
        journal.write(line.encode())


def read_journal(path: Path) -> tuple[list[Event], list[int]]:
    """Return the events, and the numbers of the lines that are cut short or are no event."""
    events, bad = [], []
    for number, line in enumerate(read_bytes(path).splitlines() if path.is_file() else [], 1):
        try:
            event = parse(Event, parsed(line), fill=True)
        except ValueError:
            event = None
        if event and event["event"]:
            events.append(event)
        elif line.strip():
            bad.append(number)
    return events, bad


def ended_as(events: Sequence[Event], ending: str) -> list[str]:
    """Return the nodes whose last word this is: a later `restored` cancels an earlier failure."""
    endings = (event for event in events if event["event"] in _ENDINGS)
    last = {node: event["event"] for event in endings for node in event["nodes"]}
    return [node for node in last if last[node] == ending]


def breaks_off(events: Sequence[Event]) -> bool:
    """Say whether the journal ends in a test boot."""
    turns = [each["event"] for each in events if each["event"] in ("step", *_ENDINGS)]
    return turns[-1:] == ["step"]


def is_all_back(events: Sequence[Event]) -> bool:
    return not (breaks_off(events) or any(ended_as(events, each) for each in _ENDINGS[1:]))
