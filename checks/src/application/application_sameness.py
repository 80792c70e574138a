"""Shows that an application's runs are the same work: one program, started afresh each time.

Each trial and each boot is a new process, so what they must know of each other is kept in files.
"""

import contextlib
import hashlib
import json
import os
import re
from typing import Any, Callable

from mitigauge.node.files import checksum, write_json
from mitigauge.node.job.folders import has_carried_on
from mitigauge.node.job.workload import Task, WorkFailed
from mitigauge.node.private import digest

#: Variables that change how a program runs, and that a job inherits from whoever submitted it.
_TUNING = re.compile(
    r"(G?OMP|KMP|MKL|OPENBLAS|BLIS|MALLOC|UCX)_\w+|\w+_NUM_THREADS|LD_PRELOAD|GLIBC_TUNABLES"
)


def identify_program(task: Task, program: str) -> None:
    """Record the program's checksum, the modules that it came with, and its inherited tuning."""
    task.identify(build=sorted(filter(None, os.environ.get("LOADEDMODULES", "").split(":"))))
    names = sorted(filter(_TUNING.fullmatch, os.environ.keys() - task.inputs["environment"].keys()))
    task.identify(variables="none")
    if names:
        values = [os.environ[name] for name in names]
        sealed = _remembered(_note(task, "variables", values), lambda: digest(values))
        task.identify(variables=" ".join([*names, sealed]))
    # A program can be executable and not readable. One that is missing fails its first run.
    with contextlib.suppress(OSError):
        found = os.stat(program)
        note = _note(task, "checksum", task.node, program, found.st_ino, found.st_ctime_ns)
        # A node may have other contents after a reboot, under the same inode and time.
        note += f"-{task.state['boot_id']}"
        task.identify(binary_sha256=_remembered(note, lambda: checksum(program)))


def refuse_resuming(task: Task, seconds: float) -> None:
    """Fail a run that is far faster than the first that this node made in this configuration.

    Once that has happened, the directory is spoiled for the other nodes and configurations too.
    Their first runs are then short as well, so they are held against the same one.
    """
    work = [task.sizes, *(task.inputs[key] for key in ("command", "environment", "directory"))]
    spoiled = _note(task, "resumed", work)
    own = _note(task, "first", work, task.nodes, task.inputs["configuration"])
    first = _remembered(spoiled if os.path.exists(spoiled) else own, lambda: seconds)
    if has_carried_on(first, seconds):
        _remembered(spoiled, lambda: first)
        raise WorkFailed(
            f"Later runs of {task.benchmark} did not do the first one's work: it took {first:.3g} "
            f"s, and a run on {task.node} then took {seconds:.3g} s. They share the folder "
            f"{task.inputs['directory']}, so have the command start afresh each time."
        )


def _note(task: Task, kind: str, *key: object) -> str:
    name = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:16]
    return os.path.join(task.inputs["notes"], f"{kind}-{name}")


def _remembered(note: str, make: Callable[[], Any]) -> Any:
    """Return the value in a note, which is made and written first if there is none."""
    if os.path.exists(note):
        with open(note) as file:
            return json.load(file)
    value = make()
    os.makedirs(os.path.dirname(note), exist_ok=True)
    write_json(note, value)
    return value
