"""Starts the command as a shell would, but holds it until a counter is in place."""

import errno
import os
import resource
import signal
import struct
from typing import Dict, Iterable, List, NamedTuple

from mitigauge.errors import InputError
from mitigauge.node.profile.prctl import allow_tracing_by

_USAGE = struct.Struct("=ddqqq")


class NotStarted(InputError):
    def __init__(self, program: str, code: int) -> None:
        hint = "Check its name and PATH" if code == errno.ENOENT else "Check the file and its mode"
        super().__init__(f"{program!r} cannot be run: {os.strerror(code)}. {hint}.")
        # As shells, env and time do.
        self.exit_code = 127 if code == errno.ENOENT else 126


class Usage(NamedTuple):
    user_seconds: float
    system_seconds: float
    page_faults: int
    context_switches: int
    resident_bytes: int


def usage_of(found: "resource.struct_rusage") -> Usage:
    faults, switches = found.ru_minflt + found.ru_majflt, found.ru_nvcsw + found.ru_nivcsw
    return Usage(found.ru_utime, found.ru_stime, faults, switches, found.ru_maxrss * 1024)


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
        self.used_before = Usage(*_USAGE.unpack(os.read(self._news, _USAGE.size)))

    def release(self) -> None:
        os.write(self._gate, b"!")
        os.close(self._gate)

    def abandon(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)

    def raise_if_not_started(self) -> None:
        """Once it has ended."""
        with open(self._news, "rb") as news:
            code = news.read()
        if code:
            raise NotStarted(self._program, int(code))


def _environment() -> Dict[bytes, bytes]:
    """Python sets LC_CTYPE for itself in the C locale, and the command must not inherit that."""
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
    os.write(news, _USAGE.pack(*usage_of(resource.getrusage(resource.RUSAGE_SELF))))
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
    """Searching beforehand keeps the failed tries out of the count. "" is not found."""
    if "/" in program:
        return program
    paths = [os.path.join(folder or ".", program) for folder in os.get_exec_path()]
    files = [path for path in paths if os.path.isfile(path)]
    return next((path for path in files if os.access(path, os.X_OK)), files[0] if files else "")
