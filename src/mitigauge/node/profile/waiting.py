"""Waits for the command and all that it started, passing signals on and adding up their usage."""

import os
import signal
import sys
import time
from typing import Iterator, List, NamedTuple, Optional

from mitigauge.node.process_table import Process
from mitigauge.node.profile.child import Usage, usage_of
from mitigauge.node.profile.counter import Counter
from mitigauge.node.profile.tree import Watch

_ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
#: To be blocked from before the command starts, so that none is lost.
SIGNALS = _ENDING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGCHLD}
_SI_KERNEL = 0x80


class Ending(NamedTuple):
    exit_code: int
    seconds: float
    #: Of the command, and of each orphan. Each includes the children that it waited for.
    usages: List[Usage]
    #: Those that outlived our patience.
    left: List[Process]


def wait_for_tree(
    pid: int, counter: Optional[Counter], watch: Watch, began: float, linger: float
) -> Ending:
    usages: List[Usage] = []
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
            usages.append(usage_of(usage))
            last_end = now
            if child == pid:
                killed = os.WIFSIGNALED(status)
                exit_code = 128 + os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)
                give_up = now + linger
        if give_up is None:
            continue
        left = watch.look()
        if not left or now >= give_up:
            return Ending(exit_code, last_end - began, usages, left)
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
    """Each must be reaped before the next is asked for."""
    while True:
        try:
            ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return
        if ended is None:
            return
        yield ended.si_pid
