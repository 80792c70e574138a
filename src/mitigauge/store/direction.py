"""Says whether more of a performance variable is better, by its unit and its reference."""

import math
import re

_TIME = (
    r"([fpnuµμm]|femto|pico|nano|micro|milli)?(s|secs?|seconds?)|mins?|minutes?|h|hrs?|hours?"
    r"|d|days?|wks?|weeks?|mo|months?|y|yrs?|years?|cycles?"
)
#: Simulated time over real time, and the reverse, look alike.
_KNOWN = {"ns/day": "higher", "ns/d": "higher", "hour/ns": "lower", "hours/ns": "lower"}
_RATE = r"[kmgtpe]?(flops|iops|ops|lups|ups|teps)|[kmgt]?i?bps|fps"


def by_unit(unit: str) -> str | None:
    text = re.sub(r"\s+per\s+|\s*/\s*", "/", unit.strip().lower())
    if text in _KNOWN:
        return _KNOWN[text]
    first, *rest = (bool(re.fullmatch(_TIME, part)) for part in text.split("/"))
    if first != any(rest):
        return "lower" if first else "higher"
    return "higher" if re.fullmatch(_RATE, text) else None


def by_reference(value: float | None, lower: float | None, upper: float | None) -> str | None:
    """Return "higher" or "lower" for a reference with one bound, which marks the bad side."""
    has_lower, has_upper = (b is not None and math.isfinite(b) for b in (lower, upper))
    if not value or has_lower == has_upper:
        return None
    return "higher" if has_lower else "lower"


def direction(unit: str, *reference: float | None) -> str | None:
    """Return "higher" or "lower", or None if unit and reference are silent or disagree."""
    said = {by_unit(unit), by_reference(*reference)} - {None}
    return said.pop() if len(said) == 1 else None
