"""Joins the parts from one or more ranks into a profile, as it is printed and saved."""

import os
import time
from typing import Any, TypedDict, cast

from mitigauge import __version__
from mitigauge.node.schema import Platform, RankProfile, RankUsage

FORMAT, KIND = 1, "mitigauge-profile"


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
    """`launcher` is the part of the srun or mpirun that started them, whose work is left out."""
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
    """Why the parts are not the whole of the work."""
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
