"""Finds the kernel's release, its command line and the BIOS in saved text."""

import itertools
import re

from mitigauge.node.schema import Bios

_RELEASE = r"([2-9]\.\d{1,3}\.\d[\w.+~-]{0,60})"
_RELEASES = [
    rf"^Linux (?:\S+ {_RELEASE}\s+#|version {_RELEASE}\s+\()",
    rf"^Python platform: Linux-{_RELEASE}-(?:x86_64|aarch64|ppc64le)-with",
    rf"^/proc/sys/kernel/osrelease:{_RELEASE}",
    # A bare version number is the kernel's only where uname, or what follows, says so.
    rf"uname -r[ \t]*\n{_RELEASE}[ \t]*$",
    rf"^{_RELEASE}[ \t]*\n(?=BOOT_IMAGE=|console=|root=|/sys/)",
]
_NAMED = "/proc/cmdline:"
_COMMAND_LINE = re.compile(r"(BOOT_IMAGE|initrd|console|root)=\S+( |$)")
_ARGUMENTS = re.compile(r"(?!/sys/|.*:\s|.*\s:)[\w.,:=/@+\"() -]+$")


def releases(text: str) -> list[str]:
    found = (match for pattern in _RELEASES for match in re.finditer(pattern, text, re.M))
    return sorted({"".join(match.groups("")) for match in found})


def bios(text: str) -> Bios:
    found = dict(re.findall(r"^/sys/class/dmi/id/bios_(\w+):[ \t]*(.*\S)", text, re.M))
    return Bios(vendor=found.get("vendor"), version=found.get("version"), date=found.get("date"))


def command_line(text: str) -> str | None:
    """Return the command line, unwrapped as far as the layout tells, or None if two differ."""
    lines = text.split("\n")
    width, found = max(map(len, lines)), []
    for place, line in enumerate(lines):
        asked = place and lines[place - 1].rstrip().endswith("cat /proc/cmdline")
        is_bare = (asked or _COMMAND_LINE.match(line)) and _ARGUMENTS.match(line[:4096])
        if is_bare or line.startswith(_NAMED):
            found.append(_unwrap(lines[place : place + 200], width).removeprefix(_NAMED).strip())
    # The rest of a wrapped line can look like the start of another.
    return found[0] if found and all(other in found[0] for other in found) else None


def _unwrap(lines: list[str], width: int) -> str:
    text = lines[0]
    for previous, line in itertools.pairwise(lines):
        full = line.strip() and len(previous) + 1 + len(line.split()[0]) >= width
        if not (full and _ARGUMENTS.match(line[:4096]) and re.search(r"=|^\S+$", line)):
            break
        text += ("" if len(previous) == width else " ") + line
    return " ".join(text.split())
