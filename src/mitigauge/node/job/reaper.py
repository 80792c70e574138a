"""Forks a worker, sleeps until the worker or the job has gone, and then clears the node.

Orphans pass to it, so that it finds even those that left their session. If it is killed itself,
the kernel tells the worker to stop.
"""

import contextlib
import os
import select
import signal
import time
from typing import Dict, Optional

from mitigauge.node.job.processes import GRACE_SECONDS
from mitigauge.node.prctl import adopt_orphans, end_with_parent
from mitigauge.node.process_table import descendants, read_table

_SIGNALS = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM}
_POLL_SECONDS = 0.005

#: The wait status of each child that has been reaped.
Ended = Dict[int, int]


def end_descendants() -> None:
    """End every descendant, with SIGTERM and then SIGKILL.

    The first lets a launcher end its ranks, and a script remove its firewall rule.
    """
    for number in (signal.SIGTERM, signal.SIGKILL):
        # Bounded even for SIGKILL, which cannot reach a process that sudo started.
        deadline, told = time.monotonic() + GRACE_SECONDS, False
        while _reap({}) and time.monotonic() < deadline:
            if number == signal.SIGKILL or not told:
                for pid in descendants(read_table(), os.getpid()):
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, number)
            told = True
            time.sleep(_POLL_SECONDS)


def split() -> Optional[bool]:
    """Fork, and return None in the worker.

    The caller becomes the reaper. It returns when no process is left, with whether the worker
    ended in good order.
    """
    reaper = os.getpid()
    with contextlib.suppress(PermissionError):
        os.setpgid(0, 0)  # ReFrame kills a local job's whole group.
    adopt_orphans()
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    worker = os.fork()
    if worker:
        return _watch(worker)
    end_with_parent()
    if os.getppid() != reaper:
        os._exit(1)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
    return None


def _watch(worker: int) -> bool:
    status = _sleep(worker)
    if status is None:
        os.kill(worker, signal.SIGTERM)
        ended: Ended = {}
        deadline = time.monotonic() + 2 * GRACE_SECONDS
        while _reap(ended) and worker not in ended and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    end_descendants()
    return status == 0


def _sleep(worker: int) -> Optional[int]:
    """Wait for the worker, and return its status.

    Return None at once if a signal says to stop, or if the job closes the pipe of requests.
    """
    signals, bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(bell)
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
    events = select.poll()
    events.register(signals, select.POLLIN)
    events.register(0, select.POLLHUP)
    while True:
        is_over = 0 in dict(events.poll()) or set(os.read(signals, 4096)) != {signal.SIGCHLD}
        ended: Ended = {}
        _reap(ended)
        if is_over or worker in ended:
            return ended.get(worker)


def _reap(ended: Ended) -> bool:
    """Collect the children that have ended into `ended`, and say whether any child is left."""
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if not pid:
            return True
        ended[pid] = status
