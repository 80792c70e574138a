"""Counts system calls with the kernel's tracepoints, through perf_event_open(2).

This needs no perf program. Where it is not allowed, strace.py offers the same interface.
"""

import contextlib
import ctypes
import errno
import os
import struct
import time
from abc import ABC, abstractmethod
from typing import List, Sequence

# Not sched_process_exit: on many stable kernels a task's counters have gone before it fires.
_EVENTS = (
    "raw_syscalls/sys_enter",
    *(f"syscalls/sys_{e}_{call}" for e in ("enter", "exit") for call in ("execve", "execveat")),
)
_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319}
_TRACEPOINT, _CLOSE_ON_EXEC = 2, 8
# Never exclude_kernel, which an ordinary user may set: the event then opens, and counts nothing.
_DISABLED, _INHERIT, _ENABLE_ON_EXEC = 1 << 0, 1 << 1, 1 << 12
_TRIAL_CALLS = 200

_PLACES = ("/sys/kernel/tracing", "/sys/kernel/debug/tracing")
_CLONE_NEWNS, _MS_REC, _MS_PRIVATE = 0x20000, 0x4000, 0x40000


class CannotCount(Exception):
    """The calls cannot be counted exactly, for the reason given."""


class CallCounter(ABC):
    """Counts the calls of a process that is about to exec, and of all that it starts."""

    method: str
    #: What counting adds to one call, measured on this node.
    seconds_per_call: float
    #: A child of ours that does the counting, and is no part of the command.
    pid = 0

    def reap(self) -> None:
        """Collect the child that does the counting, once it has ended."""
        os.waitpid(self.pid, 0)

    @abstractmethod
    def total(self, all_ended: bool) -> int:
        """Stop counting, and return the count. Raise CannotCount if some calls were missed."""


def time_a_call(calls: int, blocks: int = 5) -> float:
    """Make `calls` system calls in each block, and give the time of one in the median block."""
    times = []
    for _ in range(blocks):
        began = time.perf_counter()
        for _ in range(calls):
            os.getppid()
        times.append(time.perf_counter() - began)
    return sorted(times)[blocks // 2] / calls


class Tracepoints(CallCounter):
    method = "tracepoints"

    def __init__(self, pid: int) -> None:
        ids = _tracepoint_ids(_EVENTS)
        plain = time_a_call(_TRIAL_CALLS)
        self._events: List[int] = []
        try:
            for number in ids:
                self._events.append(_open(number, pid, _DISABLED | _INHERIT | _ENABLE_ON_EXEC))
            self.seconds_per_call = max(0.0, _trial(ids[0]) - plain)
        except CannotCount:
            for event in self._events:
                os.close(event)
            raise

    def total(self, all_ended: bool) -> int:
        calls, *execs = map(_read, self._events)
        begun, returned = sum(execs[:2]), sum(execs[2:])
        _close_in_background(self._events)
        # Linux takes a task's counters away when it gains privileges, so that exec never returns.
        # The command's own exec began before the counting did.
        if all_ended and returned < begun + 1:
            raise CannotCount(
                "a set-user-ID or otherwise privileged program ran, which tracepoints cannot "
                "follow. Start mitigauge inside it (in the container, or after sudo), or try "
                "--count strace"
            )
        return calls


def _close_in_background(events: List[int]) -> None:
    """Have a child close the events, since the last close sleeps for tens of milliseconds."""
    reader, writer = os.pipe()
    with contextlib.suppress(OSError):
        if not os.fork():
            try:
                for number in set(map(int, os.listdir("/proc/self/fd"))) - {reader, *events}:
                    os.closerange(number, number + 1)
                os.read(reader, 1)
            finally:
                os._exit(0)
    for number in (*events, reader, writer):
        os.close(number)


def _trial(number: int) -> float:
    """Show on this very process that the event counts, and time a counted call."""
    event = _open(number, 0, 0)
    try:
        seconds = time_a_call(_TRIAL_CALLS)
        if _read(event) < _TRIAL_CALLS:
            raise CannotCount("the tracepoint opens but does not count")
        return seconds
    finally:
        os.close(event)


def _open(number: int, pid: int, flags: int) -> int:
    machine = os.uname().machine
    if machine not in _PERF_EVENT_OPEN:
        raise CannotCount(f"perf_event_open is not known on {machine}")
    # The first version of struct perf_event_attr, which every kernel takes.
    attributes = struct.pack("=IIQ24xQ16x", _TRACEPOINT, 64, number, flags)
    event: int = ctypes.CDLL(None, use_errno=True).syscall(
        ctypes.c_long(_PERF_EVENT_OPEN[machine]),
        ctypes.create_string_buffer(attributes),
        *map(ctypes.c_long, (pid, -1, -1, _CLOSE_ON_EXEC)),
    )
    if event >= 0:
        return event
    code = ctypes.get_errno()
    if code in (errno.EACCES, errno.EPERM):
        raise CannotCount("perf events are closed to this user (kernel.perf_event_paranoid)")
    raise CannotCount(f"perf_event_open failed: {os.strerror(code)}")


def _read(event: int) -> int:
    return int(struct.unpack("=Q", os.read(event, 8))[0])


def _tracepoint_ids(names: Sequence[str]) -> List[int]:
    closed = None
    for place in _PLACES:
        try:
            return _read_ids(place, names)
        except PermissionError:
            closed = closed or place
        except OSError:
            continue
    if closed:
        raise CannotCount(f"{closed} is closed to this user")
    return _from_private_mount(names)


def _read_ids(place: str, names: Sequence[str]) -> List[int]:
    ids = []
    for name in names:
        with open(os.path.join(place, "events", name, "id"), "rb") as file:
            ids.append(int(file.read()))
    return ids


def _from_private_mount(names: Sequence[str]) -> List[int]:
    """Read the ids in a child that mounts tracefs in a namespace of its own. It needs root."""
    reader, writer = os.pipe()
    pid = os.fork()
    if not pid:
        try:
            libc = ctypes.CDLL(None)
            private = ctypes.c_ulong(_MS_REC | _MS_PRIVATE)
            if not (
                libc.unshare(_CLONE_NEWNS)
                or libc.mount(b"none", b"/", None, private, None)
                or libc.mount(b"none", _PLACES[0].encode(), b"tracefs", ctypes.c_ulong(0), None)
            ):
                os.write(writer, " ".join(map(str, _read_ids(_PLACES[0], names))).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        words = pipe.read().split()
    os.waitpid(pid, 0)
    if not words:
        raise CannotCount("tracefs is not mounted, or has no system call events")
    return [int(word) for word in words]
