"""Puts one vulnerability line together again, as the kernel wrote it.

A wrapped paste does not show whether a break took the place of a space, nor whether the next
line belongs to this one. The kernel's known wordings settle both; layout decides for the rest.
"""

import os
import re
from bisect import bisect_left
from functools import cache

from mitigauge.node.state.lines import CUT
from mitigauge.state.paste import is_prompt, loose, squash

_OPENINGS = ("", "Mitigation: ", "Vulnerable: ", "Unknown: ", "KVM: ", "KVM: Mitigation: ")
_TAINT = " - vulnerable module loaded"
_REMARK = re.compile(r"\s(<-|<=|#|//|←|\|).*|\",?\s*$")
_NEW_ENTRY = re.compile(r"\W*(/sys|==>|Vulnerabilit|NUMA|CPU|\w[a-z0-9_ ()\t]*:|\w+:\s*$)")
_LSCPU_OPENING = re.compile("^" + loose("Mitigation") + r"\s*;")


@cache
def _wordings() -> tuple[dict[str, str], list[str]]:
    """Each clause by its letters without spaces, with its colons and as lscpu prints it."""
    path = os.path.join(os.path.dirname(__file__), "wordings.txt")
    with open(path, encoding="utf-8") as file:
        lines = [line.strip() for line in file if line.strip() and not line.startswith("#")]
    known = {}
    for clause in "|".join(lines).split("|"):
        for form in {squash(clause), squash(clause).replace(":", "")}:
            known[form + squash(_TAINT)] = clause + _TAINT
            known["Mitigation:" + form + squash(_TAINT)] = "Mitigation: " + clause + _TAINT
            known.update((squash(opening) + form, opening + clause) for opening in _OPENINGS)
    return known, sorted(known)


def _is_known(clause: str) -> bool:
    return squash(clause) in _wordings()[0]


def _begins_known(clause: str) -> bool:
    letters, keys = squash(clause), _wordings()[1]
    place = bisect_left(keys, letters)
    return place < len(keys) and keys[place].startswith(letters)


def _clauses(text: str) -> list[str]:
    """The clauses, with the separators between them."""
    return re.split(r"([,;])", _LSCPU_OPENING.sub("Mitigation:", text))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _fits(text: str, line: str) -> bool:
    """Whether the known wordings say that `line` goes on from `text`."""
    left = _clauses(text)[-1]
    right, *more = re.split(r"[,;]", line)
    whole = not right.strip() or _is_known(left + right) or squash(left + right) == "Mitigation"
    return whole or (not more and _begins_known(left + right))


def _looks_wrapped(text: str, previous: str, line: str, hanging: bool, width: int) -> bool:
    left = _clauses(text)[-1]
    if is_prompt(line) or (_NEW_ENTRY.match(line) and not hanging):
        return False
    if hanging or left.rstrip()[-1:] in ("", ":"):
        return True
    return not _is_known(left) and len(previous) + 1 + len(line.split()[0]) >= width


def _spelled(clause: str, last: bool) -> str:
    known = _wordings()[0].get(squash(clause))
    if known:
        return known
    clause = " ".join(clause.split())
    return clause + CUT if last and _begins_known(clause) else clause


def respell(text: str) -> str:
    """With the kernel's own spaces and colons, and marked if it ends inside a known clause."""
    parts = _clauses(text)
    return "".join(
        part + " " if part in (",", ";") else _spelled(part, place == len(parts) - 1)
        for place, part in enumerate(parts)
    )


def read_value(first: str, column: int, following: list[str], width: int) -> tuple[str, int]:
    """The value that begins at `column` of line `first`, and how many more lines it takes.

    `width` is that of the longest line in the text.
    """
    text, previous, taken = _REMARK.sub("", first[column:]), first, 0
    for count, line in enumerate(following, 1):
        if not line.strip():
            continue
        # lscpu lines the rest of a value up under its start.
        hanging = _indent(line) >= max(_indent(first) + 8, column - 8) and column > _indent(first)
        words = _REMARK.sub("", line.lstrip())
        wrapped = count == taken + 1 and _looks_wrapped(text, previous, line, hanging, width)
        if not words or not (_fits(text, words) or wrapped):
            break
        in_word = _indent(line) <= column if hanging else len(previous) == width and line[0] != " "
        text += ("" if in_word else " ") + words
        previous, taken = line, count
    # A pager marks the place where it cut a line.
    return respell(re.sub(r"[>$]$", CUT, text.strip())), taken
