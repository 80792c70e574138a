"""Finds the vulnerability lines in text from grep, tail, cat or lscpu, and names each."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from mitigauge.node.state.lines import is_on
from mitigauge.state.paste import loose, squash
from mitigauge.state.value import read_value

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


class _Entry(NamedTuple):
    #: The text since the entry before.
    before: str
    name: str | None
    value: str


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
            yield _Entry(before, name, value)


def _asked_for(before: str, count: int) -> list[str]:
    """The files that the command just above named, if it printed one line for each."""
    command = re.split(r"\b(?:cat|grep|head|tail|more|less) ", before.rstrip())
    words = command[-1].replace("\n", "") if command[1:] else command[0].rpartition("\n")[2]
    if "|" in words:
        return []
    names: list[str] = []
    for word in re.split(r"[\s,]+", words.strip()):
        file = word.rpartition("/")[2].strip("{}\"'")
        if file == "*":
            # The first kernels with the folder had these three, and no later one has so few.
            names += ["meltdown", "spectre_v1", "spectre_v2"]
        elif command[1:] or word == words.strip():
            names += [name for name in NAMES if fnmatchcase(name, file)] if "*" in file else []
            names += [file] if file in NAMES else []
    return names if len(names) == count else []


def _name_bare(run: list[_Entry]) -> Iterator[tuple[str, str]]:
    """Lines printed with no names are known by the command above them, or by their wording."""
    by_wording = [next((n for n, words in _ONLY_IN if re.match(words, e.value)), "") for e in run]
    asked = _asked_for(run[0].before, len(run))
    fits = asked and all(
        name in ("", wanted) for name, wanted in zip(by_wording, asked, strict=False)
    )
    return zip(asked if fits else by_wording, (entry.value for entry in run), strict=False)


def vulnerability_lines(text: str) -> list[tuple[str, str]]:
    """Each line's sysfs name and value. A name may come more than once."""
    found: list[tuple[str, str]] = []
    runs: list[list[_Entry]] = []
    bare = False
    for entry in _entries(text):
        if entry.name:
            found.append((entry.name, entry.value))
        elif bare and not entry.before.strip():
            runs[-1].append(entry)
        else:
            runs.append([entry])
        bare = not entry.name
    for run in runs:
        lines = list(_name_bare(run))
        found += [line for line in lines if line[0]]
        # A mitigation that is on must not drop out of sight because its name is not known.
        if any(name for name, _ in lines):
            unnamed = enumerate(lines, 1)
            found += [(f"unnamed_{n}", v) for n, (name, v) in unnamed if not name and is_on("", v)]
    return found
