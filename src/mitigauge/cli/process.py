"""Guards a command's own process against closed streams, signals and a cap on memory.

A cap, such as `ulimit -v` on a login node, counts address space, of which the numerical libraries
reserve much for each thread. When it runs out they abort, or exit 1. So under a cap the command
gets one thread, and a second process watches it.
"""

import contextlib
import io
import locale
import os
import resource
import signal
import subprocess
import sys
from typing import Any

from mitigauge.errors import InputError

_MARK = "MITIGAUGE_UNDER_CAP"
_LEAN = {
    **dict.fromkeys(("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS", "MALLOC_ARENA_MAX"), "1"),
    "_RJEM_MALLOC_CONF": "narenas:1,retain:false,background_thread:false",
}
#: The watched process adds this to its exit code, which tells that from a library's.
_OFFSET = 64
#: Each with the KiB that the libraries need to load. With less, OpenBLAS retries for ever.
_LIMITS = {resource.RLIMIT_AS: ("ulimit -v", 500_000), resource.RLIMIT_DATA: ("ulimit -d", 250_000)}


class _Lossy(io.FileIO):
    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            return super().write(data)
        return len(data)


def prepare_streams() -> None:
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            # A file that is opened later would otherwise take this number, and get the output.
            _silence(number)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))
    if sys.stderr is sys.__stderr__:
        raw, encoding = _Lossy(2, "w", closefd=False), locale.getpreferredencoding()
        sys.stderr = io.TextIOWrapper(raw, encoding, "backslashreplace", write_through=True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show gets its escape, not a crash.
        sys.stdout.reconfigure(errors="backslashreplace")


def finish_streams() -> None:
    """Drop the output that cannot be written, which Python would complain of as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        _silence(1)


def _silence(number: int) -> None:
    os.dup2(os.open(os.devnull, os.O_RDWR), number)
    os.set_inheritable(number, True)


def interrupt_on_signals() -> None:
    # SIGINT too, because polars has put in a handler under which a wait is never interrupted.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup a lost login is no reason to stop.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


def _caps() -> list[tuple[str, int, int]]:
    sizes = ((resource.getrlimit(kind)[0], *rest) for kind, rest in _LIMITS.items())
    return [(name, n // 1024, least) for n, name, least in sizes if n != resource.RLIM_INFINITY]


def memory_cap() -> str:
    """Return the caps on this process's memory, such as "ulimit -v 1000000", or "" with none."""
    return ", ".join(f"{name} {size}" for name, size, _ in _caps())


def is_watched() -> bool:
    return _MARK in os.environ


def code_for_watcher(code: int) -> int:
    return code + _OFFSET


def run_watched(argv: list[str]) -> int:
    if any(size < least for _, size, least in _caps()):
        raise out_of_memory()
    command = [sys.executable, "-P", "-m", "mitigauge", *argv]
    # On any exception, the call ends its child.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # A source may be a pipe that the shell has opened.
    code = subprocess.call(command, env=os.environ | _LEAN | {_MARK: "1"}, close_fds=False)
    if code - _OFFSET in (0, 1, 2, 3, 130, 141):
        return code - _OFFSET
    raise out_of_memory()


def out_of_memory() -> InputError:
    under = f" under the cap on memory ({memory_cap()})" if memory_cap() else ""
    return InputError(
        f"out of memory{under}, so there is no result. Raise the cap, run this in a job with srun, "
        "or give fewer runs at a time."
    )
