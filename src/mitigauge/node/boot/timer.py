"""Ends a test boot whose campaign has died. It lives in memory, and needs no systemd or Slurm.

A living campaign keeps changing the time of one file in the shared folder. One process looks at
that time now and then, and another waits for its word. So nothing logs in or starts beside a
timed run, and a file server that hangs cannot keep the timer from acting.
"""

import contextlib
import os
import select
import signal
import time
from typing import Callable, List, NamedTuple

from mitigauge.node.boot.failure import complain

_LOOKS_A_PERIOD = 4
_RETRY_SECONDS = 120
#: The top of each hierarchy in which systemd may keep a login's processes.
_CGROUPS = ("/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd")


class Timer(NamedTuple):
    #: The file that the campaign touches.
    sign: str
    #: How long it may stay unchanged.
    seconds: float
    #: Who runs the campaign. Over NFS, root may be unable to read that user's folder.
    user: int
    groups: List[int]


def start(timer: Timer, reboot: Callable[[], None]) -> None:
    """Leave a process behind that calls `reboot` once the sign has stopped changing."""
    ready, detached = os.pipe()
    if os.fork():
        os.close(detached)
        # The pipe closes when the process can outlive this login.
        os.read(ready, 1)
        return
    try:
        _detach()
        wait(timer)
        while True:
            try:
                reboot()
            except Exception as error:
                complain("timer", error)
            time.sleep(_RETRY_SECONDS)
    finally:
        os._exit(1)


def _detach() -> None:
    os.setsid()
    os.chdir("/")
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # logind may kill a login's processes at its end, and a benchmark may use up the memory.
    moves = [(top + "/cgroup.procs", str(os.getpid())) for top in _CGROUPS]
    for path, text in [*moves, ("/proc/self/oom_score_adj", "-1000")]:
        with contextlib.suppress(OSError), open(path, "r+") as file:
            file.write(text)
    null = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(null, stream)
    os.closerange(3, 256)


def wait(timer: Timer) -> None:
    """Return once the sign has not changed for the timer's seconds."""
    heard, told = os.pipe()
    watcher = os.fork()
    if not watcher:
        try:
            os.close(heard)
            _watch(timer, told)
        finally:
            os._exit(1)
    # This end of the pipe stays open, so the watcher's death is only silence.
    while select.select([heard], [], [], timer.seconds)[0]:
        os.read(heard, 64)
    os.kill(watcher, signal.SIGKILL)


def _watch(timer: Timer, told: int) -> None:
    if timer.user != os.geteuid():
        os.setgroups(timer.groups)
        os.setgid(timer.groups[0])
        os.setuid(timer.user)
    last = None
    while True:
        # Opening the file makes NFS read its time anew. No two clocks are compared.
        with contextlib.suppress(OSError), open(timer.sign) as file:
            seen = os.fstat(file.fileno()).st_mtime_ns
            if seen != last:
                os.write(told, b".")
            last = seen
        time.sleep(timer.seconds / _LOOKS_A_PERIOD)
