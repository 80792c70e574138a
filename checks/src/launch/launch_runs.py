"""Runs the job script of a site's ReFrame check, and times each repeat of its launch line.

What each run printed or wrote is kept, for the check's own functions to judge on the login node.
repeat.sh does the shell's part.
"""

import contextlib
import glob
import os
import re
import shlex
import shutil
import threading
import time
from typing import Dict, Iterable, Iterator, List, Optional, Tuple

from mitigauge.node.files import checksum
from mitigauge.node.job import folders, processes
from mitigauge.node.job.record import now
from mitigauge.node.job.workload import Run, Skipped, Task, WorkFailed
from mitigauge.node.private import hidden_in

STREAMS = ("out", "err")


def runs(task: Task) -> Iterator[Run]:
    wanted = task.inputs
    if "given_up" in wanted:
        status, reason = wanted["given_up"]
        raise (Skipped if status == "skipped" else WorkFailed)(reason)
    task.may_start_steps = True
    task.identify(**wanted["work"])
    if wanted["ranks_per_node"] > len(task.cores):
        ranks = wanted["ranks_per_node"]
        task.warn(f"There were more ranks ({ranks}) than CPUs, so waiting is in the time.")
    environment = _job_environment(task)
    if os.path.exists(os.path.join(wanted["keep"], "before.out")):  # It is being taken again.
        folders.fill(wanted["stage"], wanted["unused_stage"])
    if wanted["fresh_start"]:
        # Each trial adds its runs to those of the trials before.
        done = len(glob.glob1(wanted["keep"], "run-*.out")) if task.trial > 1 else 0
        for number in range(done + 1, done + task.total_runs + 1):
            folders.fill(wanted["stage"], wanted["unused_stage"])
            (run,) = _script(task, environment, [number])
            folders.move(wanted["stage"], os.path.join(wanted["keep"], f"run-{number}"))
            yield run
        return
    yield from _script(task, environment, list(range(1, task.total_runs + 1)))


def _job_environment(task: Task) -> Dict[str, str]:
    """Return the job's variables as Slurm gave them. This process may have a step's instead."""
    with open(task.inputs["job_environment"], "rb") as file:
        pairs = [os.fsdecode(each).partition("=") for each in file.read().split(b"\0") if each]
    environment = {name: value for name, _, value in pairs}
    environment["PATH"] = os.environ["PATH"]
    if "SLURM_JOB_ID" in environment:
        environment.update(SLURM_OVERLAP="1", SLURM_SUBMIT_DIR=task.inputs["stage"])
    return environment


def _script(task: Task, environment: Dict[str, str], numbers: List[int]) -> List[Run]:
    """Run the script once, and its launch line once for each number."""
    keep, made = task.inputs["keep"], []
    paths = {end: os.path.join(task.inputs["stage"], task.inputs[end]) for end in STREAMS}
    line = ChangedLine(task)
    with contextlib.closing(_Shell(task, {**environment, **line.variables()}, paths)) as shell:
        used = shell.report()[1]
        if used is None:
            raise _failure(
                task, f"The job script exited with {shell.wait()} before its launch line"
            )
        line.note_shell(shell.pid)
        before = {end: _read(path) for end, path in paths.items()}
        for number in numbers:
            for end, path in paths.items():
                _write(path, before[end])
            started, earlier = now(), used
            began = time.perf_counter()
            shell.ask(b"last\n" if number == numbers[-1] else b"more\n")
            code, used = shell.report()
            run: Run = {"seconds": shell.reported_at - began, "started": started}
            line.prove_run(paths.values())
            if code or (used is None and number != numbers[-1]):
                raise _failure(task, f"Run {number} exited with {code}")
            task.process.require_every_rank()
            if used and earlier:
                run.update(user_seconds=used[0] - earlier[0], system_seconds=used[1] - earlier[1])
            made.append(run)
            for end, path in paths.items():
                shutil.copyfile(path, os.path.join(keep, f"run-{number}.{end}"))
        printed = {end: os.path.getsize(path) for end, path in paths.items()}
        shell.ask(b"\n")
        if used is not None and shell.report()[1] is not None:
            raise Skipped("Its job script reaches its launch line more than once, as in a loop.")
        code = shell.wait()
    for end, path in paths.items():
        _write(os.path.join(keep, f"before.{end}"), before[end])
        _write(os.path.join(keep, f"after.{end}"), _read(path)[printed[end] :])
    return [dict(run, script_exit=code) for run in made]


class _Shell:
    """Runs the job script, which waits for an order at its launch line: see repeat.sh."""

    def __init__(self, task: Task, environment: Dict[str, str], paths: Dict[str, str]):
        (self._asked, self._ask), (told, self._tell) = os.pipe(), os.pipe()
        self._told, self.reported_at = os.fdopen(told), 0.0
        # By name, so that the check's programs inherit no descriptor.
        pipes = {"MITIGAUGE_ASK": self._asked, "MITIGAUGE_TELL": self._tell}
        given = {name: f"/proc/{os.getpid()}/fd/{number}" for name, number in pipes.items()}
        given.update(environment)
        unset = [f"--unset={name}" for name in {*os.environ, "LC_ALL"} - given.keys()]
        with open(paths["out"], "ab") as out, open(paths["err"], "ab") as err:
            command, stage = ["env", *unset, *task.inputs["script"]], task.inputs["stage"]
            self._child = task.start(command, cwd=stage, env=given, stdout=out, stderr=err)
        self.pid = self._child.pid
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def _watch(self) -> None:
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_PID, self._child.pid, os.WEXITED | os.WNOWAIT)
        os.write(self._tell, b"ended\n")

    def ask(self, word: bytes) -> None:
        os.write(self._ask, word)

    def report(self) -> Tuple[int, Optional[List[float]]]:
        """Wait for the shell, and return an exit code and its user and system seconds so far.

        The seconds are None if the shell has ended.
        """
        code = self._told.readline()
        self.reported_at = time.perf_counter()
        if code == "ended\n":
            return self.wait(), None
        found = re.findall(r"(\d+)m(\d+)\D(\d+)s", self._told.readline() + self._told.readline())
        times = [60 * int(minutes) + float(f"{whole}.{part}") for minutes, whole, part in found]
        return int(code), [sum(times[0::2]), sum(times[1::2])]

    def wait(self) -> int:
        if self._child.returncode is None:
            processes.wait(self._child)
        return self._child.returncode

    def close(self) -> None:
        processes.end([self._child])
        self._watcher.join()
        self._told.close()
        for number in (self._asked, self._ask, self._tell):
            os.close(number)


def _failure(task: Task, what: str) -> WorkFailed:
    said = []
    for end in reversed(STREAMS):
        with open(os.path.join(task.inputs["stage"], task.inputs[end]), "rb") as log:
            said.append(hidden_in(processes.last_words(log), task.work))
    return WorkFailed(f"{what} on {task.node}: {next(filter(None, said), 'it printed nothing')}")


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)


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
        """Record the shell's protections, modules and program, once it is at the launch line."""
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
