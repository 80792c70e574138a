"""Finds the vulnerability lines in text from grep, tail, cat or lscpu, and names each.

Each line is put together again as the kernel wrote it. A wrapped paste does not show whether a
break took the place of a space, nor whether the next line belongs to this one. The kernel's known
wordings, in wordings.txt, settle both; the layout decides for the rest.
"""

import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from mitigauge.audit.state.paste import NotAState, is_prompt, loose, squash
from mitigauge.errors import InputError
from mitigauge.node.state.lines import ALWAYS, CUT

SAVE = (
    "Save the output of this on the node: "
    "grep . /sys/devices/system/cpu/vulnerabilities/*; cat /proc/cpuinfo; grep -H . /proc/cmdline"
)
ONE = "Give the text of one boot of one node. For many nodes, use: mitigauge audit --from FILE"

#: Other names are read too, where the layout shows them to be names.
NAMES = re.findall(
    r"\w+",
    """gather_data_sampling ghostwrite indirect_target_selection itlb_multihit l1tf mds meltdown
    mmio_stale_data old_microcode reg_file_data_sampling retbleed spec_rstack_overflow
    spec_store_bypass spectre_v1 spectre_v2 srbds tsa tsx_async_abort vmscape""",
)
# dmesg words the same things as "Spectre V2 :" and "MDS:". It is not the state, so case counts.
_LABELS = {
    squash(label): name for name in NAMES for label in (name, name.replace("_", "").capitalize())
}
_LONGEST_FIRST = sorted(_LABELS, key=len, reverse=True)
_END = r"(?=[ \t]*(?:$|[,;:(\"|#<>←]|//|\.\.\.))"
_VALUE = re.compile(
    "(?:{})\\s*[:;]|(?:{}){}".format(
        "|".join(map(loose, ["Mitigation", "KVM"])),
        "|".join(map(loose, ["Not affected", "Vulnerable", "Unknown", "Processor vulnerable"])),
        _END,
    ),
    re.M,
)
_SEPARATORS = " \t\n:=<>|\"'-"
# Wherever a line's name stands, up to where its value would start.
_MENTION = re.compile(
    r"(?P<name>(?<=vulnerabilities/)\w+|\b(?:{}))(?:[\"' ]*:| <==)[{}]*".format(
        "|".join(form for name in NAMES for form in (name, name.replace("_", " ").capitalize())),
        re.escape(_SEPARATORS),
    )
)
# A name and a verdict as other programs set them out, such as inxi's "meltdown mitigation: PTI".
_RETOLD = re.compile(
    r"\b({})\W{{1,80}}(?:(?:mitigation|status):|Mitigation|Not affected|Vulnerable)".format(
        "|".join(NAMES)
    )
)
# dmesg's lines, which open with a time, tell of the boot and not of the state.
_VERDICT = re.compile(
    r"^(?!\[ *\d+\.\d+\]).*?([Mm]itigation[:;]|Not affected|Vulnerable\b).*", re.M
)
# No wording of the kernel has these, so they are what is left of a mail's or a page's markup.
_MARKUP = re.compile(r"[=<>&\\{}]")
_NO_FOLDER = re.compile(r"^.*vulnerabilities/?\*?'?: No such file.*", re.M)
_LOOK_BACK, _LOOK_AHEAD = 400, 2000
_ONLY_IN = (
    ("meltdown", r"Mitigation: PTI$"),
    ("spectre_v1", r".*__user pointer"),
    ("l1tf", r".*PTE Inversion"),
    ("itlb_multihit", r"KVM: "),
    ("spec_store_bypass", r".*Store Bypass"),
    ("indirect_target_selection", r".*(Stuffing RSB|Aligned branch)"),
    ("spectre_v2", r".*([Rr]etpoline|[,;] (IBPB|STIBP|IBRS_FW|RSB|PBRSB)|eIBRS|CSV2)"),
)

_OPENINGS = ("", "Mitigation: ", "Vulnerable: ", "Unknown: ", "KVM: ", "KVM: Mitigation: ")
_TAINT = " - vulnerable module loaded"
_REMARK = re.compile(r"\s(<-|<=|#|//|←|\|).*|\",?\s*$")
_NEW_ENTRY = re.compile(r"\W*(/sys|==>|Vulnerabilit|NUMA|CPU|\w[a-z0-9_ ()\t]*:|\w+:\s*$)")
_LSCPU_OPENING = re.compile("^" + loose("Mitigation") + r"\s*;")


class _Entry(NamedTuple):
    #: The text since the entry before.
    before: str
    name: str | None
    value: str
    #: Where the value starts in the text.
    start: int


def _known_name(label: str) -> str | None:
    letters = squash(label[-100:])
    found = next((key for key in _LONGEST_FIRST if letters.endswith(key)), None)
    if not found:
        return None
    start = len(label)
    for _ in found:
        start = len(label[:start].rstrip()) - 1
    lead = label[:start].rpartition("\n")[2]
    # lscpu puts a word before the name, in the user's language. More than that is prose.
    allowed = r"\W*(\w+ +)?" if found[0].isupper() else r"\W*|.*/"
    return _LABELS[found] if re.fullmatch(allowed, lead) else None


def _new_name(label: str, adjoining: bool) -> str | None:
    in_path = re.search(r"vulnerabilities/+(\w+)$", squash(label))
    if in_path:
        return in_path.group(1)
    last_line = label.rpartition("\n")[2]
    found = re.search(loose("Vulnerability") + r"\s+([A-Z][a-z0-9\s]*)$", label)
    if not found and adjoining:
        found = re.fullmatch(r"\W*(?:\w+ (?=[A-Z]))?([A-Z][a-z0-9 ]*|[a-z]\w*)", last_line)
    return "_".join(found.group(1).lower().split()) if found else None


def _name(before: str, after_entry: bool) -> str | None:
    label = before.rstrip(_SEPARATORS)
    separator = before[len(label) :]
    if "\n" in separator and not re.search(r"[:<]", separator):
        return None
    heading, _, _ = label.rstrip().rpartition("\n")
    adjoining = (after_entry and not heading.strip()) or heading.rstrip().endswith("ities:")
    in_path = re.search(r"vulnerabilities/+\w+$", squash(label))
    name = None if in_path else _known_name(label)
    return name or _new_name(label, adjoining and ":" in separator)


def _entries(text: str) -> Iterator[_Entry]:
    width = max(map(len, text.split("\n")))
    done = place = 0
    while True:
        found = _VALUE.search(text, place)
        if not found:
            return
        start, place = found.start(), found.end()
        before = text[max(done, start - _LOOK_BACK) : start]
        lead = before.rpartition("\n")[2]
        name = _name(before, done > 0)
        if name or not lead.strip():
            rest, *following = text[start : start + _LOOK_AHEAD].split("\n")
            value, taken = read_value(lead + rest, len(lead), following, width)
            done = place = start + len("\n".join([rest, *following[:taken]]))
            yield _Entry(before, name, value, start)


def _asked_for(before: str, count: int) -> list[str]:
    """Return the files that the command just above named, if it printed one line for each."""
    command = re.split(r"\b(?:cat|grep|head|tail|more|less) ", before.rstrip())
    words = command[-1].replace("\n", "") if command[1:] else command[0].rpartition("\n")[2]
    if "|" in words:
        return []
    names: list[str] = []
    for word in re.split(r"[\s,]+", words.strip()):
        file = word.rpartition("/")[2].strip("{}\"'")
        if file == "*":
            # The first kernels with the folder had only these, and no later one has so few.
            names += ALWAYS
        elif command[1:] or word == words.strip():
            names += [name for name in NAMES if fnmatchcase(name, file)] if "*" in file else []
            names += [file] if file in NAMES else []
    return names if len(names) == count else []


def _name_bare(run: list[_Entry]) -> Iterator[tuple[str, str]]:
    """Name the lines that were printed with no names, by the command above or by their wording."""
    by_wording = [next((n for n, words in _ONLY_IN if re.match(words, e.value)), "") for e in run]
    asked = _asked_for(run[0].before, len(run))
    fits = asked and all(
        name in ("", wanted) for name, wanted in zip(by_wording, asked, strict=False)
    )
    return zip(asked if fits else by_wording, (entry.value for entry in run), strict=False)


def _foreign(which: str, line: str) -> InputError:
    quoted = repr(" ".join(line.split())[-160:])
    return NotAState(f"{which} is not as the kernel or lscpu writes it.", quoted, cure=SAVE)


def _require_whole(text: str, entries: list[_Entry], names: set[str]) -> None:
    """Refuse text with a line that was not read, since that could show a mitigation on or off."""
    starts = {entry.start for entry in entries}
    for found in _MENTION.finditer(text):
        if found.end() in starts or text.startswith("No such file", found.end()):
            continue
        lead = text[max(0, found.start() - _LOOK_BACK) : found.start()].rpartition("\n")[2]
        is_label = re.fullmatch(r"\W*(Vulnerability |\S*/)?", lead)
        if is_label or found["name"].lower().replace(" ", "_") not in names:
            line = lead + found[0] + text[found.end() : found.end() + 100].partition("\n")[0]
            raise _foreign(f"its {found['name']} line", line)
    for found in _RETOLD.finditer(text):
        if found[1] not in names:
            raise _foreign(f"its {found[1]} line", found[0])
    for entry in entries:
        if _MARKUP.search(entry.value):
            raise _foreign(f"its {entry.name} line" if entry.name else "a line", entry.value)


def require_no_lines(text: str) -> None:
    """Refuse text that gave no vulnerability line, if it has the kernel's verdicts all the same."""
    if found := _VERDICT.search(text):
        raise _foreign("a line", found[0])


def _require_one_kernel(text: str, entries: list[_Entry]) -> None:
    """Refuse listings of several unnamed nodes, unless they all have the same lines."""
    if missing := _NO_FOLDER.search(text):
        raise NotAState("a node has no vulnerability files.", repr(missing[0][-160:]), cure=ONE)
    by_program: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
    for before, name, *_ in entries:
        if name:
            by_program[squash(before.rstrip(_SEPARATORS)).endswith(name)][name] += 1
    for counts in by_program.values():
        listings = min(counts[name] for name in ALWAYS)
        if rare := [name for name, count in counts.items() if count < listings]:
            raise NotAState(
                f"it holds {listings} nodes or boots, and not all have a {rare[0]} line.", cure=ONE
            )


def vulnerability_lines(text: str) -> list[tuple[str, str]]:
    """Return each line's sysfs name and value, or raise if any is unreadable.

    A name may come twice.
    """
    entries = list(_entries(text))
    found = [(entry.name, entry.value) for entry in entries if entry.name]
    runs: list[list[_Entry]] = []
    for previous, entry in pairwise([None, *entries]):
        if entry and not entry.name:
            if not previous or previous.name or entry.before.strip():
                runs.append([])
            runs[-1].append(entry)
    bare = [(at, *line) for run in runs for at, line in enumerate(_name_bare(run), 1)]
    if found or any(name for _, name, _ in bare):
        found += [(name or f"unnamed_{at}", value) for at, name, value in bare]
        _require_one_kernel(text, entries)
    _require_whole(text, entries, {name for name, _ in found})
    return found


@cache
def _wordings() -> tuple[dict[str, str], list[str]]:
    """Return the known clauses by their letters without spaces, and those keys in order.

    Each clause has a key with its colons, and one as lscpu prints it.
    """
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
    """Return the clauses, with the separators between them."""
    return re.split(r"([,;])", _LSCPU_OPENING.sub("Mitigation:", text))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _fits(text: str, line: str) -> bool:
    """Say whether the known wordings say that `line` goes on from `text`."""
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
    """Return the value that begins at `column` of `first`, and how many more lines it takes."""
    parts = _clauses(text)
    return "".join(
        part + " " if part in (",", ";") else _spelled(part, place == len(parts) - 1)
        for place, part in enumerate(parts)
    )


def read_value(first: str, column: int, following: list[str], width: int) -> tuple[str, int]:
    """Return the value that begins at `column` of line `first`, and how many more lines it takes.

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
