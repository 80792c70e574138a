"""Joins the parts from one or more ranks into a profile, as it is printed and saved."""

import os
import time
from typing import Any

from mitigauge import __version__

Json = dict[str, Any]

FORMAT, KIND = 1, "mitigauge-profile"
#: Summed over the ranks.
_AMOUNTS = (
    *("user_seconds", "system_seconds", "syscalls", "context_switches", "page_faults"),
    *("resident_bytes", "counting_seconds"),
)
_OF_A_RANK = ("node", "exit_code", "seconds", *_AMOUNTS, "timings_disturbed")


def profile_of(command: list[str], parts: list[Json], launcher: Json | None = None) -> Json:
    """`launcher` is the part of the srun or mpirun that started them, whose work is left out."""
    everyone = parts or [launcher or {}]
    unseen = _unseen(parts)
    totals = {name: None if unseen else _sum(parts, name) for name in _AMOUNTS}
    reasons = [part["syscalls_reason"] for part in parts if part["syscalls"] is None]
    methods = {part["method"] for part in parts}
    states: list[Json] = []
    for part in everyone:
        states += [] if part["state"] in states else [part["state"]]
    codes = [part["exit_code"] for part in ([launcher] if launcher else parts)]
    return {
        "format": FORMAT,
        "kind": KIND,
        "mitigauge": __version__,
        "command": [os.fsencode(word).decode(errors="backslashreplace") for word in command],
        "ended": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "exit_code": next(filter(None, codes), 0),
        "seconds": max(part["seconds"] for part in everyone),
        **totals,
        "syscalls_reason": unseen or next(iter(reasons), None),
        "method": next((name for name in ("strace", "tracepoints") if name in methods), None),
        "timings_disturbed": any(part["timings_disturbed"] for part in parts),
        "emulated": any(state["emulated"] for state in states),
        "warnings": list(dict.fromkeys(text for part in parts for text in part["warnings"])),
        "states": states,
        "ranks": [
            {"rank": part.get("rank", 0), **{name: part[name] for name in _OF_A_RANK}}
            for part in parts
        ],
    }


def _sum(parts: list[Json], name: str) -> float | None:
    values = [part[name] for part in parts]
    return None if None in values else round(sum(values), 6)


def _unseen(parts: list[Json]) -> str | None:
    """Why the parts are not the whole of the work."""
    if not parts:
        return (
            "no rank left a count. If the ranks did run, give --output a folder that all the "
            "nodes share"
        )
    if len(parts) < (ranks := max(part.get("of_ranks", 1) for part in parts)):
        return f"only {len(parts):,} of {ranks:,} ranks left a count; the others were killed"
    for part in parts:
        if launcher := part["launched_elsewhere_by"]:
            return (
                f"{launcher} started work outside the command's processes. Put mitigauge where "
                "the ranks start, as in: srun mitigauge profile --output FILE -- PROGRAM"
            )
    return None
