"""Gives a check's launch line what a configuration changes in the process, and proves it.

repeat.sh does the shell's part.
"""

import contextlib
import os
import shlex
from typing import Dict, Iterable

from mitigauge.node.files import checksum
from mitigauge.node.job.workload import Task


class ChangedLine:
    def __init__(self, task: Task):
        self._task, self._process = task, task.process
        self._found = os.path.join(task.inputs["keep"], "found")
        ranks = task.inputs["launched_ranks"]
        self._before = task.process.in_each_rank(ranks) if ranks else task.process.wanted["wrapper"]

    def variables(self) -> Dict[str, str]:
        if not self._process.is_proved:
            return {}
        # Set only now, since the check's earlier commands may well start steps.
        watching = self._process.watching_for_steps().items()
        commands = self._task.inputs["changes"] + [
            f"export {name}={shlex.quote(value)}" for name, value in watching
        ]
        return {
            "MITIGAUGE_FOUND": self._found,
            "MITIGAUGE_CHANGES": " && ".join(commands),
            "MITIGAUGE_WATCHED": " ".join(["LOADEDMODULES", *self._task.inputs["changed_names"]]),
            "MITIGAUGE_BEFORE_PROGRAM": " ".join(map(shlex.quote, self._before)),
        }

    def note_shell(self, pid: int) -> None:
        """Reads what the shell has, once it stands at the launch line."""
        if not self._process.is_proved:
            return
        self._process.note_process(pid)
        with open(self._found, errors="surrogateescape") as file:
            change, self._process.modules, program = file.read().split("\n")[:3]
        self._process.is_other_environment = change == "other"
        with contextlib.suppress(OSError):
            self._task.identify(binary_sha256=checksum(os.path.join(f"/proc/{pid}/cwd", program)))

    def prove_run(self, paths: Iterable[str]) -> None:
        with contextlib.ExitStack() as files:
            streams = [files.enter_context(open(path, "r+b")) for path in paths]
            self._process.prove_run(self._before, *streams)
