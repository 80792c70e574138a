"""Reads from the campaigns' journals which nodes are verified back in production."""

from collections.abc import Sequence

from mitigauge.store.documents import Event

_ENDINGS = ("restored", "left_drained", "not_restored")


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
