"""One node's part in a job: it obeys the requests that the job's first node sends to all."""

import contextlib
import json
import os
import sys
from typing import Any, Dict, Optional

from mitigauge.node.state import read_state

Json = Dict[str, Any]

#: srun interleaves the lines of its tasks once they pass 1,024 bytes.
_PIECE = 800


def node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]


def _node_name(spec: Json) -> str:
    return str(spec["nodes"][0]) if spec["local"] else node_name()


class _Worker:
    def __init__(self, spec: Json):
        self._spec = spec
        self._node = _node_name(spec)
        self._state: Json = {}
        self._measurement: Optional[Json] = None

    def state(self) -> Json:
        self._state = dict(read_state())
        return self._state

    def inspect(self, wanted: Json) -> Any:
        from mitigauge.node import inspection

        return inspection.inspect(wanted)

    def listen(self, nodes: Any) -> Optional[Json]:
        from mitigauge.node.job import peer

        if self._node not in nodes:
            return None
        self._listener = peer.listen()
        port = self._listener.getsockname()[1]
        return {"node": self._node, "host": os.uname().nodename, "port": port}

    def measure(self, order: int, leaders: Json, token: str) -> None:
        """Keeps the result until asked, so that no node is woken by another's."""
        from mitigauge.node.job import task

        wanted, reaper = self._spec["orders"][order], os.getppid()
        if self._node in leaders:
            other = leaders[self._node] and dict(leaders[self._node], token=token)
            self._measurement = task.measure(wanted, self._node, self._state, other, reaper)
        elif any(other and other["node"] == self._node for other in leaders.values()):
            self._measurement = task.serve(
                wanted, self._node, self._state, self._listener, token, reaper
            )

    def report(self) -> Optional[Json]:
        measurement, self._measurement = self._measurement, None
        return measurement

    def answer(self, value: Any, line: Any) -> None:
        text = json.dumps(value)
        for start in range(0, len(text), _PIECE):
            more = "+" if start + _PIECE < len(text) else "."
            line.write(f"mitigauge {self._node} {more}{text[start : start + _PIECE]}\n")
            line.flush()


def run(spec: Json) -> int:
    if "orders" in spec:
        _obey_under_reaper(spec)
        return 0
    _obey(spec)
    # A job that only looks, such as the one that ends a campaign, clears up after killed ones.
    for parent in spec.get("scratch", ()):
        from mitigauge.node.job import scratch

        scratch.sweep(parent, _node_name(spec))
    return 0


def _obey_under_reaper(spec: Json) -> None:
    from mitigauge.node.job import reaper, scratch

    has_left = reaper.split()
    if has_left is None:
        _obey(spec)
        sys.stdout.flush()
        os._exit(0)
    if not has_left:
        scratch.sweep_after(spec["orders"], _node_name(spec))
        # Said, and not shown by the exit code: srun would kill the other nodes' workers uncleared.
        with contextlib.suppress(BrokenPipeError):
            os.write(1, f"mitigauge {_node_name(spec)} !\n".encode())


def _obey(spec: Json) -> None:
    # Whatever a workload prints goes to the job's log, never among the answers.
    with os.fdopen(os.dup(1), "w") as line:
        os.dup2(2, 1)
        if spec["slurm_bin"]:
            os.environ["PATH"] += os.pathsep + spec["slurm_bin"]
        worker = _Worker(spec)
        for text in iter(sys.stdin.readline, ""):
            request = json.loads(text)
            if request["do"] == "leave":
                break
            worker.answer(getattr(worker, request.pop("do"))(**request), line)
