"""Tells work that a command left unfinished from a daemon that it left idle.

Whatever outlives a command passes to the worker's reaper, so one look there finds it all.
"""

import contextlib
import os
import stat
import time
from typing import List, Optional, Sequence

from mitigauge.node.process_table import Process, own_descendants

#: A daemon needs a moment to settle, and a filter to write its last lines.
_ALLOWED_SECONDS, _ALLOWED_SHARE = 0.2, 0.01
_POLL_SECONDS = 0.002


def still_working(reaper: int, streams: Sequence[int], run_seconds: float) -> Optional[str]:
    """Return the name of a process that works on after a command has ended, if there is one.

    `streams` are the command's output and error. This returns at once if nothing is left.
    """
    allowed = max(_ALLOWED_SECONDS, _ALLOWED_SHARE * run_seconds)
    before, worked = _left(reaper), 0.0
    while before:
        began = time.monotonic()
        time.sleep(_POLL_SECONDS)
        now = _left(reaper)
        waiting = [p for p in now if p.waits_for_disk or _is_attached(p, streams)]
        running = [p for p in now if p.is_running]
        if running:
            # By the CPU's time, since on a busy machine it may only be waiting for its turn.
            used = {p.pid: p.seconds + p.reaped_seconds for p in before}
            worked += sum(p.seconds + p.reaped_seconds - used.get(p.pid, 0) for p in now)
        elif waiting:
            worked += time.monotonic() - began
        elif now == before:
            return None
        if worked > allowed and (running or waiting):
            return (running or waiting)[-1].name
        before = now
    return None


def _left(reaper: int) -> List[Process]:
    # In a trial, this process is the worker's child.
    found = own_descendants({os.getpid(), os.getppid()}, reaper)
    return [each for each in found if not each.has_ended]


def _is_attached(process: Process, streams: Sequence[int]) -> bool:
    """Say whether a process is in the command's session and holds its output, as no daemon is."""
    own = [os.fstat(stream) for stream in streams]
    for number in (1, 2):
        with contextlib.suppress(OSError):
            held = os.stat(f"/proc/{process.pid}/fd/{number}")
            is_ours = stat.S_ISREG(held.st_mode) and any(os.path.samestat(held, s) for s in own)
            if is_ours and os.getsid(process.pid) == os.getsid(0):
                return True
    return False
