"""Runs a command under a cap on memory, such as `ulimit -v` on a login node.

The cap counts address space, of which the numerical libraries reserve much for each thread. When
it runs out they abort, or exit 1. So the command gets one thread, and a process that watches it.
"""

import os
import resource
import signal
import subprocess
import sys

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


def _caps() -> list[tuple[str, int, int]]:
    sizes = ((resource.getrlimit(kind)[0], *rest) for kind, rest in _LIMITS.items())
    return [(name, n // 1024, least) for n, name, least in sizes if n != resource.RLIM_INFINITY]


def cap() -> str:
    """Such as "ulimit -v 1000000", or nothing."""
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
    under = f" under the cap on memory ({cap()})" if cap() else ""
    return InputError(
        f"out of memory{under}, so there is no result. Raise the cap, run this in a job with srun, "
        "or give fewer runs at a time."
    )
