"""Times a command from just before posix_spawn to its exit, with all else prepared beforehand.

subprocess would put its own Python inside that span, and before 3.10 a copy of this process too.
os.posix_spawn came with 3.8, and converts its arguments inside the call.
"""

import contextlib
import ctypes
import os
import signal
import time
from typing import Any, Callable, Dict, Iterator, Optional, Sequence, Tuple

from mitigauge.node.job import processes

#: POSIX_SPAWN_SETPGROUP, _SETSIGDEF and _USEVFORK; glibc before 2.24 forks without the last.
_FLAGS = 0x02 | 0x04 | 0x40
#: Room for any of the C library's opaque types.
_Opaque = ctypes.c_uint64 * 128
_libc = ctypes.CDLL(None)


def time_command(
    argv: Sequence[str],
    env: Dict[str, str],
    streams: Sequence[int],
    cwd: Optional[str],
    inspect: Optional[Callable[[int, float], None]] = None,
) -> Tuple[int, Dict[str, float]]:
    """Returns the exit code and the times.

    `argv[0]` is a path, and `streams` become descriptors 0 to 2. `inspect` gets the id of the
    process and its time once it has ended, while /proc still shows it and its group lives.
    """
    words, variables = _strings(argv), _strings([f"{key}={env[key]}" for key in env])
    child = ctypes.c_int()
    spawn, clock, ended = _libc.posix_spawn, time.perf_counter, os.WEXITED | os.WNOWAIT
    with _redirections(streams) as actions, _inside(cwd):
        arguments = (ctypes.byref(child), words[0], actions, _attributes(), words, variables)
        try:
            began = clock()
            error = spawn(*arguments)
            if error:
                raise OSError(error, os.strerror(error), argv[0])
            os.waitid(os.P_PID, child.value, ended)
            seconds = clock() - began
            if inspect:
                inspect(child.value, seconds)
        except BaseException:
            if child.value:
                with contextlib.suppress(ChildProcessError):
                    processes.ask_to_end(child.value)
                    processes.reap(child.value)
            raise
    code, usage = processes.reap(child.value)
    return code, {
        "seconds": seconds,
        "user_seconds": usage.ru_utime,
        "system_seconds": usage.ru_stime,
    }


def _strings(texts: Sequence[str]) -> Any:
    if any("\0" in text for text in texts):
        raise ValueError("a command cannot hold a null character")
    return (ctypes.c_char_p * (len(texts) + 1))(*map(os.fsencode, texts))


def _attributes() -> Any:
    """A process group of its own, and the default for the signals that Python ignores."""
    attributes, defaults = _Opaque(), _Opaque()
    _libc.sigemptyset(defaults)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        _libc.sigaddset(defaults, int(number))
    _libc.posix_spawnattr_init(attributes)
    _libc.posix_spawnattr_setsigdefault(attributes, defaults)
    _libc.posix_spawnattr_setflags(attributes, ctypes.c_short(_FLAGS))
    return attributes


@contextlib.contextmanager
def _redirections(streams: Sequence[int]) -> Iterator[Any]:
    actions = _Opaque()
    _libc.posix_spawn_file_actions_init(actions)
    try:
        for target, source in enumerate(streams):
            if _libc.posix_spawn_file_actions_adddup2(actions, source, target):
                raise OSError(f"Cannot give a command descriptor {source}.")
        yield actions
    finally:
        _libc.posix_spawn_file_actions_destroy(actions)


@contextlib.contextmanager
def _inside(folder: Optional[str]) -> Iterator[None]:
    """posix_spawn cannot change folder before glibc 2.29."""
    here = os.open(".", os.O_PATH)
    try:
        os.chdir(folder or ".")
        yield
    finally:
        os.fchdir(here)
        os.close(here)
