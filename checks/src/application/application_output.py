"""Reads what one run of an application printed or wrote: its proof and its metrics."""

import contextlib
import ctypes
import glob
import hashlib
import os
import re
import struct
from typing import Dict, List, Optional, Set, Tuple

from mitigauge.node.files import readable
from mitigauge.node.job import metrics
from mitigauge.node.job.workload import Task, WorkFailed
from mitigauge.node.private import hidden_in

#: How well-known programs say how many ranks they have. The first one that is found counts.
_RANKS_SEEN = (
    r"CPU use with (\d+) MPI tasks",  # LAMMPS
    r"^Loop time of \S+ on (\d+) procs",  # LAMMPS, where it is the ranks times the threads
    r"^Using (\d+) MPI (?:process|thread)",  # GROMACS
    r"was launched with (\d+) total task",  # mdtest
    r"Distributed Processes[=:] *(\d+)",  # HPCG
    r"^CommWorldProcs=(\d+)",  # HPC Challenge
    r"^\s*(?:tasks +:|clients +=) (\d+)",  # IOR
    r"^nProcs +: (\d+)",  # OpenFOAM
    r"Total number of message passing processes +(\d+)",  # CP2K
    r"(?i)\b(\d+) MPI[ -](?:ranks?|tasks?|process(?:es)?)\b(?! *(?:per|on each|/))",
    r"(?i)\b(?:rank|process) +0 +(?:out +)?of +(\d+)",
)
#: IN_MODIFY, IN_DELETE_SELF and IN_ONESHOT, so that no write after the first pays for the watch.
_FIRST_CHANGE = 0x2 | 0x400 | 0x80000000
_libc = ctypes.CDLL(None, use_errno=True)


class Written:
    """Tells the files that a run writes from those of earlier runs. Make it before the run."""

    def __init__(self, folder: str, pattern: Optional[str]):
        self._pattern = os.path.join(glob.escape(folder), pattern) if pattern else ""
        self._before = self._versions()
        self._beginnings = {path: _fingerprint(_bytes(path)) for path in self._before}
        # By their times and contents, a file that was touched and one written again look alike.
        self._events = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if self._before else -1
        self._watches = {path: self._watch(path) for path in self._before}
        self._modified: Set[int] = set()

    def _watch(self, path: str) -> int:
        changes = ctypes.c_uint32(_FIRST_CHANGE)
        watch = self._events
        if watch >= 0:
            watch = _libc.inotify_add_watch(self._events, os.fsencode(path), changes)
        if watch < 0:
            why = os.strerror(ctypes.get_errno())
            raise WorkFailed(f"Cannot watch {path}: {why}. Raise the limits in sysctl fs.inotify.")
        return int(watch)

    def close(self) -> None:
        if self._events >= 0:
            os.close(self._events)

    def files(self) -> List[str]:
        """Return the files that the run wrote, the oldest first."""
        return [path for path in self._changed() if not self._is_only_touched(path)]

    def touched(self) -> List[str]:
        """Return the files to which the run only gave a new time."""
        return [path for path in self._changed() if self._is_only_touched(path)]

    def _changed(self) -> List[str]:
        with contextlib.suppress(BlockingIOError):
            while self._events >= 0:
                events = struct.iter_unpack("iIII", os.read(self._events, 4096))
                self._modified.update(watch for watch, *_ in events)
        now = self._versions()
        changed = (path for path in now if now[path] != self._before.get(path))
        return sorted(changed, key=lambda path: (now[path][0], path))

    def _is_only_touched(self, path: str) -> bool:
        if path not in self._before or self._watches[path] in self._modified:
            return False
        # No event comes of a write through mmap, or from another node.
        _, size, inode = self._before[path]
        is_same_file = size > 0 and os.stat(path).st_ino == inode
        return is_same_file and _fingerprint(_bytes(path)) == self._beginnings[path]

    def text(self, path: str) -> str:
        """Return a file's text. If the run appended to the file, return only what it added."""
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


def judge(
    task: Task, number: int, ranks: int, streams: List[str], written: Written
) -> Dict[str, float]:
    """Return the values of the metrics, or raise WorkFailed with what the run did wrong."""
    wanted, files = task.inputs, written.files()
    texts = [written.text(path) for path in streams + files]

    def failed(why: str, cure: str = "") -> WorkFailed:
        if wanted["output"] and not (files or written.touched()):
            cure = f"It wrote no {readable(wanted['output'])}."
        where = "+".join(task.nodes)
        return WorkFailed(f"Run {number} of {task.benchmark} on {where} {why}. {cure}".strip())

    if not files and written.touched():
        name = os.path.basename(written.touched()[0])
        raise failed(f"only touched {name}, which holds an earlier run's output")
    seen = _ranks_seen(wanted["ranks_seen"], texts) if ranks > 1 else None
    if wanted["ranks_seen"] and ranks > 1 and seen is None:
        raise failed("did not say how many ranks it had", "Fix its ranks_seen pattern.")
    # A program may also tell of a part of its ranks, so unasked only a lone rank is sure.
    if seen == 1 or (wanted["ranks_seen"] and seen not in (None, ranks)):
        raise failed(
            f"had ranks that did not join: {ranks} ranks were started, and the program saw {seen}",
            f"It must be built for the MPI that {task.launcher} starts: see [mpi] in the site "
            'file. If lone copies are meant, set ranks_seen = "".',
        )
    bad = _last(wanted["failure"], texts, 0) if wanted["failure"] else None
    if bad is not None:
        raise failed(
            f"printed {hidden_in(bad, task.work)[:200]!r}, which matches its failure pattern"
        )
    if _last(wanted["success"], texts, 0) is None:
        raise failed(
            f"did not print {readable(wanted['success'])!r}",
            "Try the command by hand, or fix its success pattern.",
        )
    for name, proof in wanted["proof"].items():
        found = _last(proof["pattern"], texts, 1)
        if found is None and proof["unless"] and _last(proof["unless"], texts, 0) is not None:
            continue
        low, high = (float(e if proof[k] is None else proof[k]) for k, e in _OPEN_ENDS)
        if not low <= _number(found) <= high:
            gave = f"no {name}" if found is None else f"{_quoted(task, found)} for {name}"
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


def _quoted(task: Task, text: str) -> str:
    return repr(hidden_in(text, task.work)[:60])


def _ranks_seen(own: Optional[str], texts: List[str]) -> Optional[int]:
    """Return the number of ranks that the program says it has, if it says so."""
    for pattern in _RANKS_SEEN if own is None else filter(None, [readable(own)]):
        found = [each for text in texts for each in re.findall(pattern, text, re.MULTILINE)]
        counts = [int(each) for each in found if each.strip().isdecimal()]
        if counts:
            return max(counts)
    return None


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
