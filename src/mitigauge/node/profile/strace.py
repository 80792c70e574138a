"""Counts system calls with strace, which needs no privileges and stops the command at each one."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time

from mitigauge.node.prctl import allow_tracing_by
from mitigauge.node.profile.counter import CallCounter, CannotCount, time_a_call

_TRIAL_CALLS = 40
_PATIENCE_SECONDS = 60
# A row of the summary: % time, seconds, usecs/call, calls, errors if any, and the call's name.
_ROW = re.compile(r"^ *[\d.]+ +[\d.]+ +\d+ +(\d+) +(?:\d+ +)?(?!total$)[^\d\s]\S*$", re.MULTILINE)


def calls_in(summary: str) -> int:
    """Add up the rows of strace's summary. The total's own columns differ between versions."""
    return sum(map(int, _ROW.findall(summary)))


class Strace(CallCounter):
    method = "strace"

    def __init__(self, pid: int) -> None:
        plain = time_a_call(_TRIAL_CALLS)
        allow_tracing_by(os.getpid())
        trial = _Tracer(os.getpid())
        self.seconds_per_call = max(0.0, time_a_call(_TRIAL_CALLS) - plain)
        if trial.finish(detach=True) < _TRIAL_CALLS:
            raise CannotCount("strace gave no count in a trial")
        self._tracer = _Tracer(pid)
        self.pid = self._tracer.process.pid

    def reap(self) -> None:
        self._tracer.process.wait()

    def total(self, all_ended: bool) -> int:
        return self._tracer.finish(detach=not all_ended)


class _Tracer:
    """Attaches strace to a process, which thus stays our child and gets its own signals."""

    def __init__(self, pid: int) -> None:
        program = shutil.which("strace")
        if not program:
            raise CannotCount("strace is not installed")
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 - finish() closes it
            self.process = subprocess.Popen(
                [program, "-f", "-c", "-p", str(pid)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=dict(os.environ, LC_ALL="C"),
                start_new_session=True,
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, ()),
            )
        except OSError as error:
            raise CannotCount(f"strace could not start: {error.strerror}") from None
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while f"Process {pid} attached" not in self._said():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                self.process.wait()
                with self._log:
                    raise CannotCount(f"strace could not attach ({self._last_line()})")
            time.sleep(0.002)

    def finish(self, detach: bool) -> int:
        """Wait for strace, or with `detach` stop it, and return the number of calls.

        strace ends by itself after its last process. If it ended sooner, it has missed calls.
        """
        asked = detach and self.process.poll() is None
        if asked:
            self.process.terminate()
        with self._log:
            try:
                code = self.process.wait(_PATIENCE_SECONDS)
            except subprocess.TimeoutExpired:
                self.process.kill()
                code = self.process.wait()
            calls = calls_in(self._said())
            if not calls or code not in (0, -signal.SIGTERM if asked else 0):
                how = f"signal {-code}" if code < 0 else self._last_line()
                raise CannotCount(f"strace ended before the command did ({how})")
        return calls

    def _said(self) -> str:
        # pread leaves alone the offset that strace writes at.
        log = self._log.fileno()
        return os.pread(log, os.fstat(log).st_size, 0).decode(errors="replace")

    def _last_line(self) -> str:
        return self._said().strip().rpartition("\n")[2] or "it said nothing"
