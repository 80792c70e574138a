"""Starts the profiled command, watches all the processes that it starts, and waits for them."""

import errno
import os
import resource
import signal
import struct
import sys
import time
from typing import Dict, Iterable, Iterator, List, NamedTuple, Optional, Set

from mitigauge.errors import InputError
from mitigauge.node.prctl import allow_tracing_by
from mitigauge.node.process_table import ProcessEntry, own_descendants
from mitigauge.node.profile.counter import CallCounter

_USAGE = struct.Struct("=ddqqq")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.5
#: Beyond an allowance, looking takes at most this share of a CPU, however large the tree.
_ALLOWANCE_SECONDS, _SHARE = 0.002, 0.003

_ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
#: To be blocked from before the command starts, so that none is lost.
SIGNALS = _ENDING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGCHLD}
_SI_KERNEL = 0x80


class NotStarted(InputError):
    def __init__(self, program: str, code: int) -> None:
        hint = "Check its name and PATH" if code == errno.ENOENT else "Check the file and its mode"
        super().__init__(f"{program!r} cannot be run: {os.strerror(code)}. {hint}.")
        # As shells, env and time do.
        self.exit_code = 127 if code == errno.ENOENT else 126


class ResourceUsage(NamedTuple):
    user_seconds: float
    system_seconds: float
    page_faults: int
    context_switches: int
    resident_bytes: int


def _usage_of(found: "resource.struct_rusage") -> ResourceUsage:
    faults, switches = found.ru_minflt + found.ru_majflt, found.ru_nvcsw + found.ru_nivcsw
    return ResourceUsage(found.ru_utime, found.ru_stime, faults, switches, found.ru_maxrss * 1024)


class HeldChild:
    def __init__(self, command: List[str], mask: Iterable[int], output_to_errors: bool) -> None:
        self._program = command[0]
        gate, self._gate = os.pipe()
        self._news, news = os.pipe()
        environment = _environment()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.close(self._gate)
                if output_to_errors:
                    os.dup2(2, 1)
                _become(command, environment, mask, gate, news)
            finally:
                os._exit(126)
        os.close(gate)
        os.close(news)
        #: What it used while it was still Python, which the kernel will charge to the command.
        self.used_before = ResourceUsage(*_USAGE.unpack(os.read(self._news, _USAGE.size)))

    def release(self) -> None:
        os.write(self._gate, b"!")
        os.close(self._gate)

    def abandon(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)

    def raise_if_not_started(self) -> None:
        """Raise NotStarted if the exec failed. Call this once the child has ended."""
        with open(self._news, "rb") as news:
            code = news.read()
        if code:
            raise NotStarted(self._program, int(code))


def _environment() -> Dict[bytes, bytes]:
    """Return the command's variables, without the LC_CTYPE that Python sets in the C locale."""
    environment = dict(os.environb)
    with open("/proc/self/environ", "rb") as file:
        given = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0"))
    environment.pop(b"LC_CTYPE", None)
    if b"LC_CTYPE" in given:
        environment[b"LC_CTYPE"] = given[b"LC_CTYPE"]
    return environment


def _become(
    command: List[str], environment: Dict[bytes, bytes], mask: Iterable[int], gate: int, news: int
) -> None:
    # Python ignores the first two for itself, and catches the third.
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
        if number != signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    allow_tracing_by(os.getppid())
    path = _found(command[0])
    os.write(news, _USAGE.pack(*_usage_of(resource.getrusage(resource.RUSAGE_SELF))))
    if not os.read(gate, 1):
        return
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        try:
            os.execve(path, command, environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execve("/bin/sh", ["sh", path, *command[1:]], environment)
    except OSError as error:
        os.write(news, str(error.errno).encode())


def _found(program: str) -> str:
    """Return a program's path, or "". Searching beforehand keeps failed execs out of the count."""
    if "/" in program:
        return program
    paths = [os.path.join(folder or ".", program) for folder in os.get_exec_path()]
    files = [path for path in paths if os.path.isfile(path)]
    return next((path for path in files if os.access(path, os.X_OK)), files[0] if files else "")


class TreeWatch:
    def __init__(self, command: int) -> None:
        #: Children that are not the command's: strace, or the tee of a shell's `>(tee log)`.
        self.strangers = {each.pid for each in own_descendants(set())} - {command}
        self._command = command
        self._pause = _FIRST_PAUSE
        self._due = time.monotonic() + _FIRST_PAUSE
        self._paid_until = time.monotonic() - _ALLOWANCE_SECONDS / _SHARE
        self.names: Set[str] = set()
        self.resident_bytes = 0

    def look_if_due(self) -> float:
        """Look at the processes if it is time to, and return the seconds until the next look."""
        if time.monotonic() >= self._due:
            began = time.process_time()
            self.look()
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            self._paid_until += (time.process_time() - began) / _SHARE
            self._due = max(time.monotonic() + self._pause, self._paid_until)
        return max(0.0, self._due - time.monotonic())

    def look(self) -> List[ProcessEntry]:
        found = own_descendants(self.strangers)
        # Until its exec, the command is a copy of this process.
        begun = [each for each in found if not (each.pid == self._command and each.is_before_exec)]
        self.names.update(each.name for each in begun)
        self.resident_bytes = max(self.resident_bytes, sum(each.resident_bytes for each in begun))
        return found


class TreeEnding(NamedTuple):
    exit_code: int
    seconds: float
    #: Of the command, and of each orphan. Each includes the children that it waited for.
    usages: List[ResourceUsage]
    #: Those that outlived our patience.
    left: List[ProcessEntry]


def wait_for_tree(
    pid: int, counter: Optional[CallCounter], watch: TreeWatch, began: float, linger: float
) -> TreeEnding:
    usages: List[ResourceUsage] = []
    exit_code, last_end, told = 0, began, False
    give_up: Optional[float] = None
    while True:
        event = signal.sigtimedwait(SIGNALS, min(watch.look_if_due(), 0.5))
        now = time.perf_counter()
        if event and event.si_signo != signal.SIGCHLD:
            # What a terminal's keys send has reached the command already.
            typed = event.si_code == _SI_KERNEL and event.si_signo != signal.SIGHUP
            if give_up is None and not typed:
                _pass_on(pid, event.si_signo)
            if give_up is not None and event.si_signo in _ENDING:
                give_up = now
        for child in _ended_children():
            if counter and child == counter.pid:
                counter.reap()
                continue
            _, status, usage = os.wait4(child, 0)
            if child in watch.strangers:
                continue
            usages.append(_usage_of(usage))
            last_end = now
            if child == pid:
                killed = os.WIFSIGNALED(status)
                exit_code = 128 + os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)
                give_up = now + linger
        if give_up is None:
            continue
        left = watch.look()
        if not left or now >= give_up:
            return TreeEnding(exit_code, last_end - began, usages, left)
        if not told and now - last_end > 1:
            told = True
            print(
                f"mitigauge: the command has ended; waiting up to {linger:g} s for the processes "
                "that it left running (--linger)",
                file=sys.stderr,
            )


def _pass_on(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except PermissionError:
        print(f"mitigauge: not allowed to pass signal {number} to process {pid}", file=sys.stderr)


def _ended_children() -> Iterator[int]:
    """Yield the id of each child that has ended. Reap it before asking for the next."""
    while True:
        try:
            ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return
        if ended is None:
            return
        yield ended.si_pid
