"""Looks now and then at this process's descendants: their memory, and who they are."""

import time
from typing import List, Set

from mitigauge.node.process_table import Process, own_descendants

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.5
#: Beyond an allowance, looking takes at most this share of a CPU, however large the tree.
_ALLOWANCE_SECONDS, _SHARE = 0.002, 0.003


class Watch:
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
        """Gives the seconds until the next look."""
        if time.monotonic() >= self._due:
            began = time.process_time()
            self.look()
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            self._paid_until += (time.process_time() - began) / _SHARE
            self._due = max(time.monotonic() + self._pause, self._paid_until)
        return max(0.0, self._due - time.monotonic())

    def look(self) -> List[Process]:
        found = own_descendants(self.strangers)
        # Until its exec, the command is a copy of this process.
        begun = [each for each in found if not (each.pid == self._command and each.is_before_exec)]
        self.names.update(each.name for each in begun)
        self.resident_bytes = max(self.resident_bytes, sum(each.resident_bytes for each in begun))
        return found
