"""Gives a trial the process that its configuration asks for, and gathers the proof of that.

Each trial runs in a new copy of the worker, since a protection cannot be taken off again.
"""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import traceback
from typing import IO, Any, Callable, Dict, List, Optional, Sequence

from mitigauge.node import protection
from mitigauge.node.job.record import Skipped, WorkFailed
from mitigauge.node.prctl import end_with_parent
from mitigauge.node.protection import CONTROLS, RANK_MARK
from mitigauge.node.schema import Process, Proof

UNCHANGED: Process = {"protect": [], "modules": [], "environment": {}, "wrapper": []}
#: Flags for every call of a compiler: see compilers.sh.
COMPILER_FLAGS = "MITIGAUGE_COMPILER_FLAGS"
#: A configuration that sets nothing but these can affect only what is built under it.
BUILD_VARIABLES = {"CC", "CXX", "FC", "F77", "F90", "MPICC", COMPILER_FLAGS}
BUILD_VARIABLES |= {"CFLAGS", "CXXFLAGS", "FFLAGS", "FCFLAGS", "CPPFLAGS", "LDFLAGS"}
#: These have a daemon start the work, which then inherits nothing from this process.
_HAND_OVER = {"srun", "sbatch", "salloc", "ssh", "pdsh", "clush", "docker", "systemd-run"}
_RANK_LINE = re.compile(RANK_MARK.encode() + rb"\|(.*)\|\n")


def has_own_builds(process: Process) -> bool:
    return bool(process["modules"] or process["environment"])


def changes_only_builds(process: Process) -> bool:
    others = process["protect"] or process["modules"] or process["wrapper"]
    return not others and set() < process["environment"].keys() <= BUILD_VARIABLES


def loading(modules: List[str]) -> List[str]:
    """Return shell commands that load modules, and fail unless all of them are loaded then."""
    names = [shlex.quote(name) for name in modules]
    # A load can fail and still exit with 0, and a later one can swap an earlier one out.
    return [f"module load {name}" for name in names] + [
        f"{{ module is-loaded {name} || ! echo {name} is not loaded. >&2; }}" for name in names
    ]


def shell_commands(process: Process) -> List[str]:
    """Return the commands that give a shell a configuration's modules and variables."""
    pairs = process["environment"].items()
    return loading(process["modules"]) + [f"export {k}={shlex.quote(v)}" for k, v in pairs]


def before_building(process: Process, job_package: str, folder: str) -> List[str]:
    """Return the commands that make a build use the configuration's compiler flags, if it has any.

    `job_package` is this file's folder as the build sees it, and `folder` is one that it may make.
    """
    if COMPILER_FLAGS not in process["environment"]:
        return []
    return [f". {shlex.quote(os.path.join(job_package, 'compilers.sh'))} {shlex.quote(folder)}"]


def with_modules(modules: List[str], node: str) -> Dict[str, str]:
    """Return this process's environment as it would be with some more modules loaded."""
    if not modules:
        return dict(os.environ)
    script = f"{{ {' && '.join(loading(modules))}; }} >&2 && env -0"
    done = subprocess.run(
        ["bash", "-c", script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-1500:]
        raise WorkFailed(f"A module could not be loaded on {node}: {said}")
    pairs = (os.fsdecode(each).partition("=") for each in done.stdout.split(b"\0") if each)
    return {name: value for name, _, value in pairs}


class TimedProcess:
    """Starts a task's timed commands as a configuration asks, and gathers the proof.

    With no `process`, it does nothing.
    """

    def __init__(self, process: Optional[Process] = None, node: str = "", folder: str = ""):
        """Every node of the job must be able to write to `folder`."""
        self.is_proved = process is not None
        self.wanted = process or UNCHANGED
        self._node, self._folder = node, folder
        self._status: Dict[str, List[str]] = {name: [] for name in CONTROLS}
        self._ranks: Dict[str, int] = {}
        self._expected_ranks = 0
        #: The names of the variables that differ from the job's.
        self.variables: List[str] = []
        #: Whether the modules and variables that were asked for are any change from the job's.
        self.is_other_environment = False
        #: LOADEDMODULES, as the timed commands have it.
        self.modules = ""

    def enter(self, loaded: Dict[str, str]) -> None:
        """Change this process for good. `loaded` is the environment from `with_modules`."""
        for name in self.wanted["protect"]:
            why = protection.why_not_switchable(name, protection.status_of()[name])
            if why:
                raise Skipped(why)
        protection.protect(self.wanted["protect"])
        self.note_status(protection.status_of(), self._node)
        environment = dict(loaded, **self.wanted["environment"])
        self.variables = sorted(k for k, v in environment.items() if os.environ.get(k) != v)
        asked = {"LOADEDMODULES", *self.wanted["environment"]}
        self.is_other_environment = bool(asked.intersection(self.variables))
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update({name: environment[name] for name in self.variables})
        self.modules = environment.get("LOADEDMODULES", "")

    def in_each_rank(self, ranks: int) -> List[str]:
        """Return the words that stand between a launcher and its program."""
        if not self.is_proved:
            return []
        self._expected_ranks = ranks
        script = [sys.executable, "-I", "-S", protection.__file__]
        return [*script, ",".join(self.wanted["protect"]), *self.wanted["wrapper"]]

    def command(self, argv: List[str]) -> List[str]:
        """Return a timed command behind the wrapper, unless each of its ranks has that."""
        if protection.__file__ in argv:
            return argv
        if self._is_inherited and os.path.basename(argv[0]) in _HAND_OVER:
            raise _handed_over(os.path.basename(argv[0]))
        return [*self.wanted["wrapper"], *argv]

    def watching_for_steps(self) -> Dict[str, str]:
        """Return a variable that makes Slurm leave a mark if a command starts steps of its own."""
        if not self._is_inherited or self._expected_ranks:
            return {}
        prolog = os.path.join(self._folder, "task-prolog")
        if not os.path.exists(prolog):
            with open(os.open(prolog, os.O_WRONLY | os.O_CREAT, 0o700), "w") as file:
                file.write('#!/bin/sh\n: >"$MITIGAUGE_STEP_MARK"\n')
        return {"SLURM_TASK_PROLOG": prolog, "MITIGAUGE_STEP_MARK": self._step_mark}

    def note_process(self, pid: int) -> None:
        """Read the status of a timed process, which /proc shows until it is reaped."""
        if self.is_proved and not self._expected_ranks:
            # Under hidepid, a program that changes its user cannot be seen.
            with contextlib.suppress(FileNotFoundError, PermissionError):
                self.note_status(protection.status_of(pid), self._node)

    def note_status(self, status: Dict[str, str], node: str) -> None:
        for name, text in status.items():
            if name in self.wanted["protect"] and text != CONTROLS[name].on:
                raise Skipped(
                    f"On {node}, protection against {CONTROLS[name].title} did not take effect "
                    f"({CONTROLS[name].key}: {text})."
                )
            if text not in self._status[name]:
                self._status[name].append(text)

    def prove_run(self, argv: Sequence[str], *streams: IO[bytes]) -> None:
        """Check the lines that a run's ranks wrote, and take them out of its output."""
        if self._is_inherited and os.path.exists(self._step_mark):
            os.remove(self._step_mark)
            raise _handed_over("srun")
        if protection.__file__ not in " ".join(argv):
            return
        self._ranks = {}
        for line in [each for stream in streams for each in _take_rank_lines(stream)]:
            node, *status, modules = os.fsdecode(line).split("|", 1 + len(CONTROLS))
            self._ranks[node] = self._ranks.get(node, 0) + 1
            self.note_status(dict(zip(CONTROLS, status)), node)
            if modules != self.modules:
                raise WorkFailed(
                    f"A rank on {node} had the modules {modules or '(none)'}, not those of the "
                    "job. Let the launcher pass the environment on."
                )

    def require_every_rank(self) -> None:
        seen = sum(self._ranks.values())
        if seen != self._expected_ranks:
            raise WorkFailed(
                f"{seen} of {self._expected_ranks} ranks showed their state, so the configuration "
                "is not proved. The command must not send the ranks' standard error elsewhere."
            )

    def proof(self) -> Optional[Proof]:
        if not self.is_proved:
            return None
        modules = list(filter(None, self.modules.split(":")))
        return {"status": self._status, "ranks": self._ranks, "modules": modules}

    @property
    def _is_inherited(self) -> bool:
        """Say whether only descendants get the change. A launcher passes on only variables."""
        return bool(self.wanted["protect"] or self.wanted["wrapper"])

    @property
    def _step_mark(self) -> str:
        return os.path.join(self._folder, f"step-{self._node}-{os.getpid()}")


def _take_rank_lines(stream: IO[bytes]) -> List[bytes]:
    stream.seek(0)
    said = stream.read()
    stream.seek(0)
    stream.truncate()
    stream.write(_RANK_LINE.sub(b"", said))
    stream.flush()
    return _RANK_LINE.findall(said)


def _handed_over(launcher: str) -> Skipped:
    return Skipped(
        f"Its command starts the work through {launcher}, which passes on no protection or "
        "wrapper. Give the program itself as the command, with ranks_per_node if it uses MPI."
    )


def in_a_copy(work: Callable[[], Any]) -> Any:
    """Call a function in a forked copy of this process, and return its result, which is JSON."""
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            end_with_parent()
            with open(writing, "w") as answer:
                json.dump(work(), answer)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with open(reading) as answer:
            text = answer.read()
    except BaseException:
        os.kill(child, signal.SIGTERM)
        raise
    finally:
        os.waitpid(child, 0)
    if not text:
        raise WorkFailed("The process that measured it was killed.")
    return json.loads(text)
