"""Keeps a closed or full standard stream from changing what a command does, or its exit code."""

import contextlib
import io
import locale
import os
import sys
from typing import Any


class _Lossy(io.FileIO):
    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            return super().write(data)
        return len(data)


def prepare() -> None:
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


def finish() -> None:
    """Drop the output that cannot be written, which Python would complain of as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        _silence(1)


def _silence(number: int) -> None:
    os.dup2(os.open(os.devnull, os.O_RDWR), number)
    os.set_inheritable(number, True)
