"""Defines the Task, through which a benchmark's program starts commands and records its work."""

import contextlib
import json
import os
import shutil
import subprocess
from typing import IO, Any, Dict, Iterator, List, Optional, Sequence

from mitigauge.node.job import mpi, processes
from mitigauge.node.job.changed import TimedProcess
from mitigauge.node.job.record import Skipped as Skipped
from mitigauge.node.job.record import WorkFailed as WorkFailed
from mitigauge.node.private import hidden_in
from mitigauge.node.schema import BenchmarkSpec, Metric, State, Values

Run = Values
Environment = Optional[Dict[str, str]]


class Peer:
    """Stands for the second node when a pair has only one. Its traffic goes over loopback."""

    is_loopback = True
    address = "127.0.0.1"

    def __init__(self, node: str, server: Any):
        self.node = node
        self._server = server

    def call(self, method: str, **arguments: Any) -> Any:
        return getattr(self._server, method)(**arguments)


class Task:
    """Runs the commands of one benchmark on one node. Every `env` adds to the job's environment."""

    peer: Peer

    def __init__(
        self,
        spec: BenchmarkSpec,
        node: str,
        state: State,
        process: Optional[TimedProcess] = None,
        trial: int = 0,
        reaper: Optional[int] = None,
    ):
        #: What the configuration changes in the timed commands.
        self.process = process or TimedProcess()
        #: Where configurations take turns, the number of this one, from 1. Each is a new task.
        self.trial = trial
        self.benchmark = spec["benchmark"]
        self.sizes = spec["sizes"]
        self.parameters = spec["parameters"]
        self.inputs = spec["inputs"]
        self.total_runs = spec["warmups"] + spec["runs"]
        self.source = os.path.dirname(spec["program"])
        #: An empty folder, removed when the task ends.
        self.scratch = ""
        self.cores = sorted(os.sched_getaffinity(0))
        self.state = state
        self.node = node
        #: Those that one run spans, with this one first.
        self.nodes = next((unit for unit in spec.get("units", []) if unit[0] == node), [node])
        self.work: Values = dict(self.sizes, version=spec["version"])
        self.facts: Values = {}
        self.warnings: List[str] = []
        #: With these, each run has their values by name as its `metrics`.
        self.metrics: Dict[str, Metric] = {}
        #: False if the metrics alone are judged.
        self.wall_time = True
        #: Whether Slurm may start some of the work, which is then no descendant of this process.
        self.may_start_steps = False
        self._mpi, self._reaper = spec["mpi"], reaper
        self._children: List["subprocess.Popen[Any]"] = []

    def require(self, program: str) -> str:
        path = shutil.which(program)
        if path is None:
            raise self._missing(program)
        return path

    def identify(self, **work: Any) -> None:
        """Record what must be the same on both sides of a comparison."""
        self.work.update(work)

    def note(self, **facts: Any) -> None:
        self.facts.update(facts)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def mpi(self, ranks: int, across_pair: bool = False) -> List[str]:
        """Return the site's launcher, for ranks on this node or spread over it and its peer."""
        nodes = [self.node]
        if across_pair and not self.peer.is_loopback:
            nodes.append(self.peer.node)
        self.require(self.launcher)
        self.may_start_steps |= self.launcher == "srun"
        words = mpi.launcher(self._mpi, ranks, nodes, self.cores, None, self.process.variables)
        return words + self.process.in_each_rank(ranks)

    def mpi_on_all(self, ranks: int, threads: int, gpus: int, variables: List[str]) -> List[str]:
        """Return the site's launcher, for ranks in blocks over `nodes`, with a core a thread."""
        self.require(self.launcher)
        self.may_start_steps = True
        shape, variables = mpi.RankShape(threads, gpus), [*variables, *self.process.variables]
        words = mpi.launcher(self._mpi, ranks, self.nodes, self.cores, shape, variables)
        return words + self.process.in_each_rank(ranks)

    @property
    def launcher(self) -> str:
        return self._mpi["launcher"]

    @property
    def physical_cores(self) -> int:
        return mpi.physical_cores(self.cores)

    def environment(self, additions: Environment = None) -> Dict[str, str]:
        """Return a command's variables. The configuration's own have the last word."""
        own = self.process.wanted["environment"]
        return {**os.environ, "LC_ALL": "C", **(additions or {}), **own}

    def start(self, argv: Sequence[str], **options: Any) -> "subprocess.Popen[Any]":
        """Start a program in a process group that ends with the task."""
        options["env"] = self.environment(options.get("env"))
        options.setdefault("stdin", subprocess.DEVNULL)
        try:
            child = subprocess.Popen(list(map(str, argv)), start_new_session=True, **options)
        except FileNotFoundError as error:
            raise self._missing(argv[0], options.get("cwd")) from error
        self._children.append(child)
        return child

    def time(
        self,
        argv: Sequence[str],
        stdout: Optional[str] = None,
        stdin: Optional[str] = None,
        cwd: Optional[str] = None,
        env: Environment = None,
        stderr: Optional[str] = None,
        called: Optional[str] = None,
        is_measured: bool = True,
    ) -> Run:
        """Time a whole command. Its streams are paths, and `called` names it in an error."""
        process = self.process if is_measured else TimedProcess()
        called, argv = called or str(argv[0]), process.command([str(word) for word in argv])
        variables = self.environment({**(env or {}), **process.watching_for_steps()})
        if os.sep not in argv[0]:
            argv[0] = os.path.abspath(self.require(argv[0]))
        with contextlib.ExitStack() as files:
            errors: IO[bytes] = files.enter_context(processes.log_file())
            if stderr:
                errors = files.enter_context(open(stderr, "w+b"))
            sink = files.enter_context(open(stdout or os.devnull, "wb"))
            source = files.enter_context(open(stdin or os.devnull, "rb"))
            streams = [file.fileno() for file in (source, sink, errors)]
            unfinished = None

            def inspect(pid: int, seconds: float) -> None:
                nonlocal unfinished
                process.note_process(pid)
                if is_measured and self._reaper:
                    unfinished = processes.still_working(self._reaper, streams[1:], seconds)

            try:
                code, run = processes.time_command(argv, variables, streams, cwd, inspect)
            except (FileNotFoundError, NotADirectoryError) as error:
                raise self._missing(argv[0], cwd) from error
            except OSError as error:
                raise WorkFailed(
                    f"{argv[0]} cannot be started on {self.node}: {error.strerror}. It must be "
                    "executable, and a script needs a #! line."
                ) from error
            process.prove_run(argv, errors)
            self._check(code, [called], errors)
            process.require_every_rank()
        if unfinished:
            raise WorkFailed(
                f"The work outlived the command on {self.node}: {os.path.basename(called)} ended "
                f"after {run['seconds']:.3g} s, and {unfinished} went on. Have the command wait "
                "for its work. Start a daemon with setsid, or redirect its output."
            )
        return run

    def output(
        self,
        argv: Sequence[str],
        cwd: Optional[str] = None,
        env: Environment = None,
        is_measured: bool = False,
    ) -> str:
        """Run a command, and return what it printed. One that is measured times itself."""
        process = self.process if is_measured else TimedProcess()
        command = process.command([str(word) for word in argv])
        with processes.log_file() as errors, processes.log_file() as printed:
            child = self.start(command, stdout=printed, stderr=errors, cwd=cwd, env=env)
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            process.note_process(child.pid)
            code = processes.wait(child)
            process.prove_run(command, errors)
            self._check(code, argv, errors, printed)
            process.require_every_rank()
            printed.seek(0)
            return printed.read().decode(errors="replace")

    def stream(
        self, argv: Sequence[str], cwd: Optional[str] = None, env: Environment = None
    ) -> Iterator[Values]:
        """Run a program that times itself, and yield the JSON object on each line that it prints.

        They are read once it has ended, so that nothing here wakes during its runs, and so that a
        program which fails after its last run yields none of them.
        """
        for line in self.output(argv, cwd, env, is_measured=True).splitlines():
            if line.lstrip().startswith("{"):
                try:
                    value = json.loads(line)
                except ValueError:
                    continue
                yield value

    def end_children(self) -> None:
        processes.end(self._children)

    def _check(self, code: int, argv: Sequence[str], *logs: IO[bytes]) -> None:
        if code != 0:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
            said = next(filter(None, map(processes.last_words, logs)), "it printed no error")
            said = hidden_in(said, self.work)
            raise WorkFailed(f"{os.path.basename(argv[0])} {how} on {self.node}: {said}")

    def _missing(self, program: str, cwd: Optional[str] = None) -> WorkFailed:
        if cwd and not os.path.isdir(cwd):
            return WorkFailed(f"There is no folder {cwd} on {self.node}.")
        return WorkFailed(
            f"{program} is not installed on {self.node}. Install it (scripts/setup does), "
            "or name its module under [modules.load] in the site file."
        )
