"""Names a process so that a later one with the same id is never taken for it."""

import os
import select
import signal
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from mitigauge.node import process_table


def host_boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


@dataclass(frozen=True)
class LabProcess:
    pid: int
    started: str
    boot_id: str

    @classmethod
    def find(cls, pid: int) -> "LabProcess | None":
        found = process_table.find(pid)
        is_alive = found and not found.has_ended
        return cls(pid, str(found.started), host_boot_id()) if found and is_alive else None

    @property
    def alive(self) -> bool:
        return LabProcess.find(self.pid) == self

    @property
    def name(self) -> str | None:
        found = process_table.find(self.pid)
        return found.name if found else None

    @property
    def network(self) -> str | None:
        """Return its network namespace, such as `net:[4026532290]`."""
        try:
            return os.readlink(f"/proc/{self.pid}/ns/net")
        except OSError:
            return None


def in_network(network: str) -> list[LabProcess]:
    everyone = map(LabProcess.find, process_table.read_table())
    return [process for process in everyone if process and process.network == network]


def kill(processes: Iterable[LabProcess], seconds: float) -> bool:
    """Kill processes, and return whether all have ended in time."""
    with ExitStack() as stack:
        handles = []
        for process in processes:
            with suppress(ProcessLookupError):
                # The handle stays with one process, so what is checked is what is signalled.
                handle = os.pidfd_open(process.pid)
                stack.callback(os.close, handle)
                if process.alive:
                    signal.pidfd_send_signal(handle, signal.SIGKILL)
                    handles.append(handle)
        deadline = time.monotonic() + seconds
        return all(
            select.select([handle], [], [], max(0, deadline - time.monotonic()))[0]
            for handle in handles
        )
