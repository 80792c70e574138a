"""Names the fields in which cells differ."""

import json
from collections.abc import Sequence

from mitigauge.stats.boots import Cell

_SHOWN = 4


def differences(cells: Sequence[Cell], names: Sequence[str]) -> list[str]:
    """Those of the named fields that vary. `work` is opened, to name the size that differs."""
    if len(cells) < 2:
        return []
    described = [_fields(cell, names) for cell in cells]
    every = dict.fromkeys(name for fields in described for name in fields)
    return [name for name in every if len({fields.get(name) for fields in described}) > 1]


def describe(cell: Cell, differing: Sequence[str]) -> list[str]:
    """Such as ["microcode=0x3c"]."""
    return [f"{name}={_value(cell, name)}" for name in differing]


def contrast(cells: Sequence[Cell], differing: Sequence[str]) -> str:
    """Such as "microcode (0x2e against 0x3c)"."""
    parts = []
    for name in differing:
        values = list(dict.fromkeys(_value(cell, name) for cell in cells))
        more = f" and {len(values) - _SHOWN} more" if len(values) > _SHOWN else ""
        parts.append(f"{name} ({' against '.join(values[:_SHOWN])}{more})")
    return " and ".join(parts)


def _value(cell: Cell, name: str) -> str:
    return _fields(cell, [name.partition(".")[0]]).get(name) or "not recorded"


def _fields(cell: Cell, names: Sequence[str]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for name in names:
        value = getattr(cell, name)
        if name == "work":
            fields |= _work(value)
        else:
            fields[name] = ("no", "yes")[value] if isinstance(value, bool) else value
    return fields


def _work(text: str) -> dict[str, str]:
    try:
        return {f"work.{key}": json.dumps(value) for key, value in json.loads(text).items()}
    except (ValueError, AttributeError, RecursionError):
        return {"work": text} if text else {}
