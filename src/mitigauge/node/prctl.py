"""Changes the settings of this process for which Python has no call."""

import ctypes
import signal

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_PTRACER = 1, 36, 0x59616D61


def end_with_parent() -> None:
    """Have the kernel send this process SIGTERM when its parent dies."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent dies, such as a daemon."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def allow_tracing_by(pid: int) -> None:
    """Let a process and its children trace this one. Under Yama, only ancestors may otherwise."""
    _prctl(_PR_SET_PTRACER, pid)


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
