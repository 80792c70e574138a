"""Reads the end of a maintenance window."""

from datetime import datetime, timedelta

import pytimeparse2

from mitigauge.errors import InputError


def _moment(text: str, now: datetime) -> datetime:
    if ":" not in text:
        # A bare number has no unit, and a bare date no hour.
        seconds = pytimeparse2.parse(text) if text[-1:].isalpha() else None
        if not isinstance(seconds, int | float):
            raise ValueError(text)
        return now + timedelta(seconds=seconds)
    if len(text) > len("06:00"):
        return datetime.fromisoformat(text).astimezone().replace(tzinfo=None)
    today = datetime.combine(now, datetime.strptime(text, "%H:%M").time())
    return today if today > now else today + timedelta(days=1)


def read_deadline(text: str, now: datetime) -> datetime:
    """A span (90m, 4h30m), a time of day (06:00, the next one), or a date with a time."""
    try:
        moment = _moment(text.strip(), now)
    except (ValueError, OverflowError):
        raise InputError(
            f"--deadline {text!r} is not a time. Write 06:00, 2027-01-09T06:00, 90m or 4h30m."
        ) from None
    if moment <= now:
        raise InputError(f"--deadline {text} has passed. Give a later one.")
    return moment
