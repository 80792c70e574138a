"""Reads what one run of an application printed or wrote: its proof and its metrics."""

import glob
import hashlib
import os
import re
from typing import Dict, List, Optional, Tuple

from mitigauge.node.encoding import readable
from mitigauge.node.job import metrics
from mitigauge.node.job.workload import Task, WorkFailed


class Written:
    """Made before a run, to tell what it writes from what earlier runs left."""

    def __init__(self, folder: str, pattern: Optional[str]):
        self._pattern = os.path.join(glob.escape(folder), pattern) if pattern else ""
        self._before = self._versions()
        self._beginnings = {path: _fingerprint(_bytes(path)) for path in self._before}

    def files(self) -> List[str]:
        """The oldest first."""
        now = self._versions()
        changed = (path for path in now if now[path] != self._before.get(path))
        return sorted(changed, key=lambda path: (now[path][0], path))

    def text(self, path: str) -> str:
        """Of a file that the run appended to, only what it added."""
        data = _bytes(path)
        size, digest = self._beginnings.get(path, (0, b""))
        if len(data) > size and _fingerprint(data[:size]) == (size, digest):
            data = data[size:]
        return re.sub(r"\r\n?", "\n", data.decode(errors="replace"))

    def _versions(self) -> Dict[str, Tuple[int, int, int]]:
        paths = filter(os.path.isfile, glob.glob(self._pattern, recursive=True))
        found = {path: os.stat(path) for path in paths}
        return {path: (s.st_mtime_ns, s.st_size, s.st_ino) for path, s in found.items()}


def _bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _fingerprint(data: bytes) -> Tuple[int, bytes]:
    return len(data), hashlib.sha256(data).digest()


def judge(task: Task, number: int, texts: List[str]) -> Dict[str, float]:
    """The values of the metrics. `texts` are the two streams, and then the files."""
    wanted = task.inputs

    def failed(why: str, cure: str = "") -> WorkFailed:
        if wanted["output"] and not texts[2:]:
            cure = f"It wrote no {readable(wanted['output'])}."
        where = "+".join(task.nodes)
        return WorkFailed(f"Run {number} of {task.benchmark} on {where} {why}. {cure}".strip())

    bad = _last(wanted["failure"], texts, 0) if wanted["failure"] else None
    if bad is not None:
        raise failed(f"printed {bad[:200]!r}, which matches its failure pattern")
    if _last(wanted["success"], texts, 0) is None:
        raise failed(
            f"did not print {readable(wanted['success'])!r}",
            "Try the command by hand, or fix its success pattern.",
        )
    for name, proof in wanted["proof"].items():
        found = _last(proof["pattern"], texts, 1)
        low, high = (float(e if proof[k] is None else proof[k]) for k, e in _OPEN_ENDS)
        if not low <= _number(found) <= high:
            gave = f"no {name}" if found is None else f"{found[:60]!r} for {name}"
            raise failed(f"gave {gave}, which must be from {low:g} to {high:g}")
    values = {}
    for name, metric in wanted["metric"].items():
        found = _last(metric["pattern"], texts, 1)
        why = metrics.fault(name, found)
        if why:
            raise failed(why, f"Its pattern is {readable(metric['pattern'])}")
        values[name] = _number(found)
    return values


_OPEN_ENDS = (("min", "-inf"), ("max", "inf"))


def _last(pattern: str, texts: List[str], group: int) -> Optional[str]:
    found = None
    for text in texts:
        for match in re.finditer(readable(pattern), text, re.MULTILINE):
            found = match[group]
    return found


def _number(text: Optional[str]) -> float:
    try:
        return float(text or "nan")
    except ValueError:
        return float("nan")
