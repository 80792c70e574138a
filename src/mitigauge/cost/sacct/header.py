"""Finds the header, and from it the shape of a row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mitigauge.cost.sacct.command import NEEDED, OPTIONAL, advice
from mitigauge.errors import InputError

_MOST_LINES_ABOVE = 100
#: Users write these, and sacct neither quotes nor escapes them.
_FREE_TEXT = {"jobname", "workdir", "submitline", "constraints", "container", "extra", "wckey"}
_FREE_TEXT |= {"comment", "admincomment", "systemcomment", "stdin", "stdout", "stderr", "licenses"}
_MOMENT = rb"(?:\d[\d:T-]+|None|Unknown)"
_COUNT = rb"[\d.]+K?"
#: These columns show where the free text beside them ends.
_SHAPES = {
    "jobid": rb"\d[\w+.,%\[\]:-]*",
    "jobidraw": rb"\d[\w+.]*",
    **dict.fromkeys(("submit", "eligible", "start", "end"), _MOMENT),
    **dict.fromkeys(("nnodes", "allocnodes", "alloccpus", "ncpus", "elapsedraw"), _COUNT),
    **dict.fromkeys(("elapsed", "suspended", "cputime"), rb"(?:[\d:-]+|INVALID)"),
    "timelimit": rb"(?:[\d:-]*|INVALID|UNLIMITED|Partition_Limit)",
    "user": rb"[^:|;,\t\x1f\n]*",
    "state": rb"[A-Z_]*(?: by \d+)?\+?",
}


@dataclass(frozen=True)
class Header:
    line: bytes
    delimiter: bytes
    #: In lower case.
    names: tuple[str, ...]
    #: The place of each wanted column that is there, by its heading as sacct spells it.
    places: dict[str, int]

    @cached_property
    def free(self) -> list[int]:
        return [place for place, name in enumerate(self.names) if name in _FREE_TEXT]

    @cached_property
    def ends_free(self) -> bool:
        return self.names[-1] in _FREE_TEXT

    def _pattern(self, names: Sequence[str], free: bytes) -> re.Pattern[bytes]:
        bar = re.escape(self.delimiter)
        cells = (free if n in _FREE_TEXT else _SHAPES.get(n, b"[^%s\n]*" % bar) for n in names)
        return re.compile(bar.join(b"(%s)" % cell for cell in cells), re.DOTALL)

    @cached_property
    def readings(self) -> list[re.Pattern[bytes]]:
        """A whole row. With several columns of free text, the first or the last takes the most."""
        return [self._pattern(self.names, free) for free in (b".*", b".*?")[: len(self.free)]]

    @cached_property
    def opening(self) -> re.Pattern[bytes] | None:
        """How a row starts, if that tells it from a further line of free text."""
        fixed = self.names[: min(self.free, default=0)]
        shaped = [place for place, name in enumerate(fixed) if name in _SHAPES]
        return self._pattern([*fixed[: shaped[0] + 1], ""], b"") if shaped else None


def find_header(head: bytes, source: str, more: Sequence[str]) -> tuple[Header, int]:
    """The header, and the number of its line. A banner or a prompt may stand above it."""
    for number, line in enumerate(head.split(b"\n", _MOST_LINES_ABOVE)[:-1], 1):
        delimiter = re.match(rb" *\w+ *([|;,\t\x1f!^~@#])", line)
        names = (
            line.decode("ascii", "replace").lower().split(delimiter[1].decode())
            if delimiter
            else []
        )
        names = [name.strip() for name in names]
        if delimiter and len({name.lower() for name in (*NEEDED, *OPTIONAL)} & set(names)) > 1:
            return Header(line, delimiter[1], tuple(names), _places(names, source, more)), number
    raise InputError(f"{source} does not start with a header of sacct --parsable2. {advice(more)}")


def _places(names: list[str], source: str, more: Sequence[str]) -> dict[str, int]:
    places, missing = {}, []
    for name, others in [*NEEDED.items(), *OPTIONAL.items(), *((name, ()) for name in more)]:
        if found := [each for each in (name, *others) if each.lower() in names]:
            places[found[0]] = names.index(found[0].lower())
        elif name in NEEDED or name in more:
            missing.append(name)
    if missing := list(dict.fromkeys(missing)):
        why = " The site's [[workload]] tables match on it." * (missing[-1] not in NEEDED)
        raise InputError(f"{source} has no column {' or '.join(missing)}.{why} {advice(more)}")
    return places
