"""Joins the parts from one or more ranks into a profile, and reads a saved profile again."""

import glob
import json
import os
import time
from typing import Any, TypedDict, cast

from mitigauge import __version__
from mitigauge.errors import InputError
from mitigauge.node.profile.parts import part_names
from mitigauge.node.schema import Platform, RankProfile, RankUsage
from mitigauge.text import decode

FORMAT, KIND = 1, "mitigauge-profile"

_MOST_BYTES = 256 * 2**20
_HINT = "Make one with: mitigauge profile --output FILE -- COMMAND"


class Profile(TypedDict):
    format: int
    kind: str
    mitigauge: str
    command: list[str]
    ended: str
    exit_code: int
    seconds: float
    #: These are sums over the ranks, and None when some of the work was not seen.
    user_seconds: float | None
    system_seconds: float | None
    syscalls: int | None
    context_switches: int | None
    page_faults: int | None
    resident_bytes: int | None
    counting_seconds: float | None
    syscalls_reason: str | None
    method: str | None
    timings_disturbed: bool
    emulated: bool
    warnings: list[str]
    states: list[Platform]
    ranks: list[RankUsage]


def profile_of(
    command: list[str], parts: list[RankProfile], launcher: RankProfile | None = None
) -> Profile:
    """Join the ranks' parts into a profile.

    `launcher` is the part of the srun or mpirun that started them, whose work is left out.
    """
    everyone = parts or list(filter(None, [launcher]))
    unseen = _unseen(parts)
    seen = [] if unseen else parts
    reasons = [part["syscalls_reason"] for part in parts if part["syscalls"] is None]
    methods = {part["method"] for part in parts}
    states: list[Platform] = []
    for part in everyone:
        if part["state"] not in states:
            states.append(part["state"])
    codes = [part["exit_code"] for part in ([launcher] if launcher else parts)]
    return {
        "format": FORMAT,
        "kind": KIND,
        "mitigauge": __version__,
        "command": [os.fsencode(word).decode(errors="backslashreplace") for word in command],
        "ended": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "exit_code": next(filter(None, codes), 0),
        "seconds": max(part["seconds"] for part in everyone),
        "user_seconds": _sum([part["user_seconds"] for part in seen]),
        "system_seconds": _sum([part["system_seconds"] for part in seen]),
        "syscalls": _sum([part["syscalls"] for part in seen]),
        "context_switches": _sum([part["context_switches"] for part in seen]),
        "page_faults": _sum([part["page_faults"] for part in seen]),
        "resident_bytes": _sum([part["resident_bytes"] for part in seen]),
        "counting_seconds": _sum([part["counting_seconds"] for part in seen]),
        "syscalls_reason": unseen or next(iter(reasons), None),
        "method": next((name for name in ("strace", "tracepoints") if name in methods), None),
        "timings_disturbed": any(part["timings_disturbed"] for part in parts),
        "emulated": any(state["emulated"] for state in states),
        "warnings": list(dict.fromkeys(text for part in parts for text in part["warnings"])),
        "states": states,
        "ranks": [_usage(part) for part in parts],
    }


def _sum(amounts: list[Any]) -> Any:
    return round(sum(amounts), 6) if amounts and None not in amounts else None


def _usage(part: RankProfile) -> RankUsage:
    return cast(RankUsage, {key: dict(part)[key] for key in RankUsage.__annotations__})


def _unseen(parts: list[RankProfile]) -> str | None:
    """Say why the parts are not the whole of the work, or return None."""
    if not parts:
        return (
            "no rank left a count. If the ranks did run, give --output a folder that all the "
            "nodes share"
        )
    if len(parts) < (ranks := max(part["of_ranks"] for part in parts)):
        return f"only {len(parts):,} of {ranks:,} ranks left a count; the others were killed"
    for part in parts:
        if launcher := part["launched_elsewhere_by"]:
            return (
                f"{launcher} started work outside the command's processes. Put mitigauge where "
                "the ranks start, as in: srun mitigauge profile --output FILE -- PROGRAM"
            )
    return None


def read_profile(path: str) -> Profile:
    # Imported late: making a profile must start quickly, and does without it.
    from mitigauge.store.documents import Misshapen, parse

    document = _document(path)
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise InputError(f"{path} is not a mitigauge profile. {_HINT}")
    if document.get("format") != FORMAT:
        raise InputError(
            f"{path} has format {document.get('format')!r}, and this mitigauge reads format "
            f"{FORMAT}. Use the mitigauge that wrote it, or a newer one."
        )
    try:
        profile = parse(Profile, document)
    except Misshapen as error:
        raise InputError(f"{path} is damaged at {error}. {_HINT}") from None
    if fault := _bad_value(profile):
        raise InputError(f"{path} is damaged at {fault}. {_HINT}")
    if profile["user_seconds"] is None or not profile["ranks"]:
        raise InputError(f"{path} does not cover all of the work: {profile['syscalls_reason']}.")
    calls = [rank["syscalls"] for rank in profile["ranks"]]
    if profile["syscalls"] != (None if None in calls else sum(filter(None, calls))):
        raise InputError(f"{path} is damaged: syscalls is not the sum over its ranks. {_HINT}")
    return profile


def _bad_value(profile: Profile) -> str | None:
    """Return the place of the first value that no run could give, and what is wrong with it."""
    for key in ("command", "states"):
        if not profile[key]:
            return f"{key}: it is empty"
    for number, rank in enumerate(profile["ranks"]):
        for name, value in rank.items():
            least = 1e-9 if name == "seconds" else 0
            most = 1e12 if name.endswith("seconds") else 2**63
            if isinstance(value, int | float) and not least <= value <= most:
                return f"ranks.{number}.{name}: {value} is out of range"
    return None


def unfinished(path: str) -> str | None:
    """Return a warning if a launch newer than this file never joined its ranks' parts."""
    saved = os.path.getmtime(path) if os.path.exists(path) else 0
    for folder in sorted(glob.glob(glob.escape(path) + ".ranks-*")):
        if (names := part_names(folder)) and os.path.getmtime(folder) > saved:
            return (
                f"{folder} holds the counts of only {len(names):,} of a launch's ranks. The others "
                "are still running, were killed, or cannot see that folder."
            )
    return None


def _document(path: str) -> object:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. The profile comes first, and then the campaign.")
    if not os.path.exists(path):
        raise InputError(f"{path} does not exist. {unfinished(path) or _HINT}")
    with open(path, "rb") as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise InputError(f"{path} is over {_MOST_BYTES >> 20} MiB, so no profile. {_HINT}")
    try:
        return json.loads(decode(data))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is cut short or is not JSON ({error}). {_HINT}") from None
