"""Starts one worker on each of a job's nodes, and asks them all the same thing at once."""

import contextlib
import json
import os
import subprocess
from typing import Any, Dict, Iterator, List

from mitigauge.node.schema import Allocation
from mitigauge.node.slurm_programs import slurm_program

#: For workers to clear their nodes. The job has 15 s from its own time limit to Slurm's.
_LEAVING_SECONDS = 13


class WorkerLost(Exception):
    """A node stopped answering."""


class Coordinator:
    def __init__(self, nodes: List[str], process: "subprocess.Popen[str]"):
        assert process.stdin and process.stdout
        self._nodes, self._requests, self._answers = nodes, process.stdin, process.stdout

    def tell(self, do: str, **arguments: Any) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._requests.write(json.dumps(dict(arguments, do=do)) + "\n")
            self._requests.flush()

    def ask(self, do: str, **arguments: Any) -> Dict[str, Any]:
        """Send a request to every worker, and return their answers by node."""
        self.tell(do, **arguments)
        pieces = dict.fromkeys(self._nodes, "")
        answers: Dict[str, Any] = {}
        while len(answers) < len(self._nodes):
            line = self._answers.readline()
            if not line:
                silent = ", ".join(node for node in self._nodes if node not in answers)
                raise WorkerLost(f"{silent} stopped answering.")
            if line.startswith("mitigauge "):
                _, node, piece = line.rstrip("\n").split(" ", 2)
                if node not in pieces:
                    raise WorkerLost(f"Slurm ran the job on {node}, which it did not ask for.")
                if piece == "!":
                    raise WorkerLost(f"{node} stopped answering.")
                pieces[node] += piece[1:]
                if piece[0] == ".":
                    answers[node] = json.loads(pieces[node])
        return answers


@contextlib.contextmanager
def assemble(spec: Allocation) -> Iterator[Coordinator]:
    count, command = len(spec["nodes"]), spec["command"]
    if count > 1:
        shape = [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1"]
        manner = ["--cpu-bind=none", "--mpi=none", "--kill-on-bad-exit=1", "--export=ALL"]
        command = [slurm_program("srun", spec["slurm_bin"]), *shape, *manner, *command]
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        universal_newlines=True,
        # Lets a workload start MPI ranks in steps of its own beside the workers.
        env=os.environ if spec["local"] else dict(os.environ, SLURM_OVERLAP="1"),
    )
    coordinator = Coordinator(spec["nodes"], process)
    try:
        yield coordinator
        coordinator.tell("leave")
    finally:
        # Workers stop when their input ends. A signal would make srun kill them uncleared.
        try:
            process.communicate(timeout=_LEAVING_SECONDS)
        except subprocess.TimeoutExpired:
            process.terminate()
