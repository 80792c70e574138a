"""Switches on Linux's per-process mitigations, and reads what a process has.

A launcher's ranks do not inherit them, so each rank starts as this script, which needs nothing
else of mitigauge:

    python3 protection.py CONTROL,CONTROL PROGRAM ARGUMENT...
"""

import ctypes
import os
import sys

# typing would double the time that each rank takes to start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict, List, Optional

_PR_SET_SPECULATION_CTRL = 53
#: Unlike PR_SPEC_DISABLE, no program can undo it, so it holds for every descendant.
_PR_SPEC_FORCE_DISABLE = 8
#: Each rank writes one line that begins with this to its standard error.
RANK_MARK = "mitigauge-rank"


class Control:
    def __init__(self, number: int, key: str, off: str, on: str, title: str):
        """`key` names its line in /proc/PID/status, and `off` and `on` are what that says."""
        self.number, self.key, self.off, self.on, self.title = number, key, off, on, title


CONTROLS = {
    "store_bypass": Control(
        0, "Speculation_Store_Bypass", "thread vulnerable", "thread force mitigated", "store bypass"
    ),
    "indirect_branch": Control(
        1,
        "SpeculationIndirectBranch",
        "conditional enabled",
        "conditional force disabled",
        "indirect branches",
    ),
}


def status_of(pid: object = "self") -> "Dict[str, str]":
    """Return what Linux says of each control. A process that has ended keeps it until reaped."""
    with open(f"/proc/{pid}/status", errors="replace") as file:
        lines = {key: text.strip() for key, _, text in (line.partition(":") for line in file)}
    return {name: lines.get(control.key, "not shown") for name, control in CONTROLS.items()}


def why_not_switchable(name: str, status: str) -> "Optional[str]":
    """Say why protecting a process with this status would change nothing, if that is so."""
    control = CONTROLS[name]
    if status == control.off:
        return None
    shown = f"({control.key}: {status})"
    if status.endswith(("mitigated", "disabled")):
        return f"The baseline is already protected against {control.title} {shown}."
    return f"This CPU and kernel have no per-process control for {control.title} {shown}."


def protect(names: "List[str]") -> None:
    """Ask for protection. The call can succeed with no effect, so only the status is proof."""
    for name in names:
        values = (CONTROLS[name].number, _PR_SPEC_FORCE_DISABLE, 0, 0)
        ctypes.CDLL(None).prctl(_PR_SET_SPECULATION_CTRL, *map(ctypes.c_ulong, values))


def _become_rank(names: "List[str]", command: "List[str]") -> None:
    node = os.environ.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]
    protect(names)
    status = status_of()
    fields = [RANK_MARK, node, *(status[name] for name in CONTROLS)]
    os.write(2, os.fsencode("|".join([*fields, os.environ.get("LOADEDMODULES", "")]) + "|\n"))
    # Python ignores SIGPIPE and SIGXFSZ, and the program would inherit that.
    for number in (13, 25):
        ctypes.CDLL(None).signal(number, None)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"{command[0]} cannot be started on {node}: {error.strerror}.")


if __name__ == "__main__":
    _become_rank([name for name in sys.argv[1].split(",") if name], sys.argv[2:])
