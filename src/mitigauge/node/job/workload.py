"""All that a workload's program sees: its task, and the two ways to give up."""

import contextlib
import json
import os
import shutil
import subprocess
from typing import IO, Any, Dict, Iterator, List, Optional, Sequence

from mitigauge.node.job import mpi, processes, stopwatch
from mitigauge.node.schema import BenchmarkSpec, Metric, State, Values

Run = Values
Environment = Optional[Dict[str, str]]


class Skipped(Exception):
    """The benchmark cannot run here, for the reason given."""


class WorkFailed(Exception):
    """The work was not done, so its time means nothing."""


def _environment(additions: Environment) -> Dict[str, str]:
    return {**os.environ, "LC_ALL": "C", **(additions or {})}


class Peer:
    """A pair of one node: the server is in this process, and traffic goes over loopback."""

    is_loopback = True
    address = "127.0.0.1"

    def __init__(self, node: str, server: Any):
        self.node = node
        self._server = server

    def call(self, method: str, **arguments: Any) -> Any:
        return getattr(self._server, method)(**arguments)


class Task:
    """One benchmark on one node. Every `env` here adds to the job's environment."""

    peer: Peer

    def __init__(self, spec: BenchmarkSpec, node: str, state: State):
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
        self._mpi = spec["mpi"]
        self._children: List["subprocess.Popen[Any]"] = []

    def require(self, program: str) -> str:
        path = shutil.which(program)
        if path is None:
            raise self._missing(program)
        return path

    def identify(self, **work: Any) -> None:
        """Records what must be the same on both sides of a comparison."""
        self.work.update(work)

    def note(self, **facts: Any) -> None:
        self.facts.update(facts)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def mpi(self, ranks: int, across_pair: bool = False) -> List[str]:
        """The site's launcher, for ranks on this node or spread over it and its peer."""
        nodes = [self.node]
        if across_pair and not self.peer.is_loopback:
            nodes.append(self.peer.node)
        self.require(self.launcher)
        self.may_start_steps |= self.launcher == "srun"
        return mpi.launcher(self._mpi, ranks, nodes, self.cores)

    def mpi_on_all(self, ranks: int, threads: int, gpus: int, variables: List[str]) -> List[str]:
        """The site's launcher, for ranks in blocks over `nodes`, each with a core a thread."""
        self.require(self.launcher)
        self.may_start_steps = True
        shape = mpi.Shape(threads, gpus, variables)
        return mpi.launcher(self._mpi, ranks, self.nodes, self.cores, shape)

    @property
    def launcher(self) -> str:
        return self._mpi["launcher"]

    @property
    def physical_cores(self) -> int:
        return mpi.physical_cores(self.cores)

    def start(self, argv: Sequence[str], **options: Any) -> "subprocess.Popen[Any]":
        """Starts a program in a process group that ends with the task."""
        options["env"] = _environment(options.get("env"))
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
    ) -> Run:
        """Times a whole command. Its streams are paths, and `called` names it in an error."""
        argv = [str(word) for word in argv]
        if os.sep not in argv[0]:
            argv[0] = os.path.abspath(self.require(argv[0]))
        with contextlib.ExitStack() as files:
            errors: IO[bytes] = files.enter_context(processes.log_file())
            if stderr:
                errors = files.enter_context(open(stderr, "w+b"))
            sink = files.enter_context(open(stdout or os.devnull, "wb"))
            source = files.enter_context(open(stdin or os.devnull, "rb"))
            streams = [file.fileno() for file in (source, sink, errors)]
            try:
                code, run = stopwatch.time_command(argv, _environment(env), streams, cwd)
            except (FileNotFoundError, NotADirectoryError) as error:
                raise self._missing(argv[0], cwd) from error
            except OSError as error:
                raise WorkFailed(
                    f"{argv[0]} cannot be started on {self.node}: {error.strerror}. It must be "
                    "executable, and a script needs a #! line."
                ) from error
            self._check(code, [called] if called else argv, errors)
        return run

    def output(
        self, argv: Sequence[str], cwd: Optional[str] = None, env: Environment = None
    ) -> str:
        """Runs a command untimed, and returns what it printed."""
        return "".join(self._lines(argv, cwd, env))

    def stream(
        self, argv: Sequence[str], cwd: Optional[str] = None, env: Environment = None
    ) -> Iterator[Values]:
        """The JSON objects, one a line, of a program that times itself.

        They are read once it has ended, so that nothing here wakes during its runs, and so that a
        program which fails after its last run yields none of them.
        """
        for line in self._lines(argv, cwd, env):
            if line.lstrip().startswith("{"):
                try:
                    value = json.loads(line)
                except ValueError:
                    continue
                yield value

    def end_children(self) -> None:
        processes.end(self._children)

    def _lines(self, argv: Sequence[str], cwd: Optional[str], env: Environment) -> List[str]:
        with processes.log_file() as errors, processes.log_file() as printed:
            child = self.start(argv, stdout=printed, stderr=errors, cwd=cwd, env=env)
            self._check(processes.wait(child), argv, errors, printed)
            printed.seek(0)
            return printed.read().decode(errors="replace").splitlines(keepends=True)

    def _check(self, code: int, argv: Sequence[str], *logs: IO[bytes]) -> None:
        if code != 0:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
            said = next(filter(None, map(processes.last_words, logs)), "it printed no error")
            raise WorkFailed(f"{os.path.basename(argv[0])} {how} on {self.node}: {said}")

    def _missing(self, program: str, cwd: Optional[str] = None) -> WorkFailed:
        if cwd and not os.path.isdir(cwd):
            return WorkFailed(f"There is no folder {cwd} on {self.node}.")
        return WorkFailed(
            f"{program} is not installed on {self.node}. Install it (scripts/setup does), "
            "or name its module under [modules.load] in the site file."
        )
