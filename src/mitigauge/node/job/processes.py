"""Waits for a workload's processes, and ends them. Each leads a process group."""

import contextlib
import os
import resource
import signal
import subprocess
import time
from typing import IO, Any, List, Tuple

GRACE_SECONDS = 3


def log_file() -> IO[bytes]:
    """A nameless file, in memory where possible, so that a full scratch cannot hide its error."""
    try:
        return open(os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600), "w+b")
    except OSError:
        import tempfile  # Slow to import, and seldom needed.

        return tempfile.TemporaryFile()


def last_words(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 1500))
    return "\n".join(log.read().decode(errors="replace").strip().splitlines()[-12:])


def wait(child: "subprocess.Popen[Any]") -> int:
    """Sleeps in the kernel until the child has ended; then ends whatever it left behind."""
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    child.returncode, _ = reap(child.pid)
    return child.returncode


def reap(pid: int) -> Tuple[int, "resource.struct_rusage"]:
    """Kills the group first: once its leader is reaped, the id may be someone else's."""
    _signal_group(pid, signal.SIGKILL)
    _, status, usage = os.wait4(pid, 0)
    return os.WEXITSTATUS(status) if os.WIFEXITED(status) else -os.WTERMSIG(status), usage


def ask_to_end(pid: int) -> None:
    """Gives a launcher time to take its ranks with it."""
    _signal_group(pid, signal.SIGTERM)
    deadline = time.monotonic() + GRACE_SECONDS
    while not _has_ended(pid) and time.monotonic() < deadline:
        time.sleep(0.005)


def end(children: List["subprocess.Popen[Any]"]) -> None:
    for child in reversed(children):
        if child.returncode is None:
            ask_to_end(child.pid)
            child.returncode, _ = reap(child.pid)
    del children[:]


def _has_ended(pid: int) -> bool:
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG) is not None


def _signal_group(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)
