"""Starts and times a workload's processes, waits for them, and ends them.

Each leads a process group. A command is timed from just before the C library's posix_spawn to its
exit, with all else prepared beforehand. subprocess would put its own Python inside that span, and
before 3.10 a copy of this process too. os.posix_spawn came with 3.8, and converts its arguments
inside the call.
"""

import contextlib
import ctypes
import os
import resource
import signal
import stat
import subprocess
import time
from typing import IO, Any, Callable, Dict, Iterator, List, Optional, Sequence, Tuple

from mitigauge.node.process_table import ProcessEntry, own_descendants

GRACE_SECONDS = 3

#: POSIX_SPAWN_SETPGROUP, _SETSIGDEF and _USEVFORK; glibc before 2.24 forks without the last.
_FLAGS = 0x02 | 0x04 | 0x40
#: Room for any of the C library's opaque types.
_Opaque = ctypes.c_uint64 * 128
_libc = ctypes.CDLL(None)

#: A daemon needs a moment to settle, and a filter to write its last lines.
_ALLOWED_SECONDS, _ALLOWED_SHARE = 0.2, 0.01
_POLL_SECONDS = 0.002


def log_file() -> IO[bytes]:
    """Open a nameless file for errors, in memory if possible, so that it works on a full disk."""
    try:
        return open(os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600), "w+b")
    except OSError:
        import tempfile  # Slow to import, and seldom needed.

        return tempfile.TemporaryFile()


def last_words(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 1500))
    return "\n".join(log.read().decode(errors="replace").strip().splitlines()[-12:])


def wait(child: "subprocess.Popen[Any]") -> int:
    """Wait until the child has ended, kill what it left in its group, and return its exit code."""
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    child.returncode, _ = reap(child.pid)
    return child.returncode


def reap(pid: int) -> Tuple[int, "resource.struct_rusage"]:
    """Kill a process's group, collect the process, and return its exit code and usage.

    The group goes first, because once its leader is collected the id may be someone else's.
    """
    _signal_group(pid, signal.SIGKILL)
    _, status, usage = os.wait4(pid, 0)
    return os.WEXITSTATUS(status) if os.WIFEXITED(status) else -os.WTERMSIG(status), usage


def ask_to_end(pid: int) -> None:
    """Send a group SIGTERM and wait a while, so that a launcher can end its ranks."""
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


def time_command(
    argv: Sequence[str],
    env: Dict[str, str],
    streams: Sequence[int],
    cwd: Optional[str],
    inspect: Optional[Callable[[int, float], None]] = None,
) -> Tuple[int, Dict[str, float]]:
    """Run a command, and return its exit code and times.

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
                    ask_to_end(child.value)
                    reap(child.value)
            raise
    code, usage = reap(child.value)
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
    """Return spawn attributes for a new process group, which also undo Python's ignored signals."""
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
    """Work in a folder for a while, since posix_spawn cannot change folder before glibc 2.29."""
    here = os.open(".", os.O_PATH)
    try:
        os.chdir(folder or ".")
        yield
    finally:
        os.fchdir(here)
        os.close(here)


def still_working(reaper: int, streams: Sequence[int], run_seconds: float) -> Optional[str]:
    """Return the name of a process that works on after a command has ended, if there is one.

    `streams` are the command's output and error. This returns at once if nothing is left.
    """
    allowed = max(_ALLOWED_SECONDS, _ALLOWED_SHARE * run_seconds)
    before, worked = _left_behind(reaper), 0.0
    while before:
        began = time.monotonic()
        time.sleep(_POLL_SECONDS)
        now = _left_behind(reaper)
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


def _left_behind(reaper: int) -> List[ProcessEntry]:
    # In a trial, this process is the worker's child.
    found = own_descendants({os.getpid(), os.getppid()}, reaper)
    return [each for each in found if not each.has_ended]


def _is_attached(process: ProcessEntry, streams: Sequence[int]) -> bool:
    """Say whether a process is in the command's session and holds its output, as no daemon is."""
    own = [os.fstat(stream) for stream in streams]
    for number in (1, 2):
        with contextlib.suppress(OSError):
            held = os.stat(f"/proc/{process.pid}/fd/{number}")
            is_ours = stat.S_ISREG(held.st_mode) and any(os.path.samestat(held, s) for s in own)
            if is_ours and os.getsid(process.pid) == os.getsid(0):
                return True
    return False
