"""Formats numbers, lists and other people's text in the same way for every output."""

import functools
import math
import re
from collections.abc import Iterable
from typing import Any

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from mitigauge.text import printable

EMULATED = (
    "Emulated timings: these are the costs of QEMU without KVM, not of a real CPU. "
    "A guest's microcode is only a label."
)
VIRTUAL = "The nodes were virtual machines. A guest's microcode is only a label."

_HOST_NAME = re.compile(r"[A-Za-z][\w.-]*", re.ASCII)


def one_line(text: object) -> str:
    return " ".join(line.strip() for line in printable(text).split("\n"))


def percent(fraction: float, sign: str = "+") -> str:
    hundredths = round(fraction * 100, 1) or 0.0  # never "-0.0"
    return f"{hundredths:{sign}.{0 if abs(hundredths) >= 100 else 1}f}%"


def tolerance(fraction: float) -> str:
    return f"{fraction * 100:g}%"


def interval(ends: tuple[float, float] | None) -> str:
    return f"{percent(ends[0])} to {percent(ends[1])}" if ends else "none"


def time_unit(seconds: float) -> tuple[str, float]:
    """Return the unit that suits a time, and how many of it make a second."""
    if abs(seconds) >= 0.1 or seconds == 0:
        return "s", 1
    if abs(seconds) >= 1e-4:
        return "ms", 1e3
    return ("us", 1e6) if abs(seconds) >= 1e-6 else ("ns", 1e9)


def tick(seconds: float) -> str:
    """Format a round time for an axis."""
    unit, scale = time_unit(seconds)
    return f"{seconds * scale:g} {unit}"


def duration(seconds: float) -> str:
    """Format a time with four significant digits, so that a change of 0.1% shows."""
    unit, scale = time_unit(seconds)
    return f"{_four_digits(seconds * scale)} {unit}"


def figure(value: float, unit: str) -> str:
    """Format a time, or a metric in its own unit."""
    if unit == "s":
        return duration(value)
    return f"{_four_digits(value) if 1e-4 <= value < 1e9 else f'{value:.3e}'} {unit}"


def _four_digits(value: float) -> str:
    digits = math.floor(math.log10(abs(float(f"{value:.4g}")))) + 1 if value else 1
    return f"{value:.{max(0, 4 - digits)}f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Iterable[str], most: int | None = None, last: str = "and") -> str:
    names = list(dict.fromkeys(items))
    if most is not None and len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def natural(name: str) -> list[Any]:
    """Return a sort key that puts n2 before n10."""
    parts = re.split(r"([0-9]{1,18})", name)
    return [*(int(part) if odd % 2 else part for odd, part in enumerate(parts)), -1, name]


def node_list(names: Iterable[str], most: int | None = 12) -> str:
    """Format a list of nodes, in Slurm's range syntax where their names allow it."""
    return _folded(frozenset(names), most)


@functools.lru_cache(maxsize=64)  # Folding thousands of names is slow, and the same ones recur.
def _folded(names: frozenset[str], most: int | None) -> str:
    nodes = sorted(names, key=natural)
    if all(_HOST_NAME.fullmatch(node) for node in nodes):
        try:
            folded = str(NodeSet(",".join(nodes), resolver=RESOLVER_NOGROUP))
        except NodeSetException:
            return listing(nodes, most)
        if most is None or len(folded) <= 12 * most:
            return folded
    return listing(nodes, most)


def value(found: Any) -> str:
    """Format a value from a record as a reader would say it."""
    if found is None or found == "":
        return "unknown"
    if isinstance(found, bool):
        return "yes" if found else "no"
    if isinstance(found, float):
        return f"{found:.6g}"
    if isinstance(found, dict):
        return ", ".join(f"{key} {value(item)}" for key, item in found.items()) or "none"
    if isinstance(found, list | tuple):
        return "; ".join(map(value, found)) or "none"
    return str(found)
