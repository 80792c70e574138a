"""Reads the processes in /proc, with their parents, CPU time and memory."""

import os
from typing import Dict, Iterable, List, NamedTuple, Optional, Set

_PF_FORKNOEXEC, _PF_KTHREAD = 0x40, 0x00200000
_PAGE, _TICKS = os.sysconf("SC_PAGESIZE"), os.sysconf("SC_CLK_TCK")


class ProcessEntry(NamedTuple):
    pid: int
    name: str
    parent: int
    group: int
    #: Tells it from an earlier process with the same id.
    started: int
    is_running: bool
    waits_for_disk: bool
    #: It only waits for its parent to collect it.
    has_ended: bool
    is_before_exec: bool
    resident_bytes: int
    #: CPU time: its own, and that of the children that it has waited for.
    seconds: float
    reaped_seconds: float
    #: These three include those children.
    page_faults: int
    user_seconds: float
    system_seconds: float


ProcessTable = Dict[int, ProcessEntry]


def read_table() -> ProcessTable:
    """Return every process that this user may see, without the kernel's threads."""
    return {each.pid: each for each in _read(filter(str.isdigit, os.listdir("/proc")))}


def find(pid: int) -> Optional[ProcessEntry]:
    return next(iter(_read([str(pid)])), None)


def ancestors(table: ProcessTable, pid: int) -> Set[int]:
    found: Set[int] = set()
    while pid in table and table[pid].parent not in found:
        pid = table[pid].parent
        found.add(pid)
    return found


def descendants(table: ProcessTable, root: int) -> Set[int]:
    return {pid for pid in table if root in ancestors(table, pid)}


def own_descendants(but: Set[int], root: int = 0) -> List[ProcessEntry]:
    """Return the descendants of this process or of `root`, except those in `but` and theirs."""
    root = root or os.getpid()
    # Not every kernel lists a task's children, and reading all processes is much slower.
    listed = os.path.exists(f"/proc/{root}/task/{root}/children")
    by_parent: Dict[int, List[ProcessEntry]] = {}
    if not listed:
        for each in read_table().values():
            by_parent.setdefault(each.parent, []).append(each)
    found: ProcessTable = {}
    waiting = [root]
    while waiting:
        pid = waiting.pop()
        for child in _children(pid) if listed else by_parent.get(pid, []):
            if child.pid not in found and child.pid not in but:
                found[child.pid] = child
                waiting.append(child.pid)
    return list(found.values())


def _children(pid: int) -> List[ProcessEntry]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return _read(" ".join(_text(f"/proc/{pid}/task/{t}/children") for t in threads).split())


def _read(pids: Iterable[str]) -> List[ProcessEntry]:
    found = []
    for pid in pids:
        head, _, tail = _text(f"/proc/{pid}/stat").rpartition(") ")
        # Numbered as in proc(5).
        field = dict(enumerate(map(int, tail.split()[1:22]), 4))
        if head and not field[9] & _PF_KTHREAD:
            found.append(
                ProcessEntry(
                    pid=int(pid),
                    name=head.partition("(")[2],
                    parent=field[4],
                    group=field[5],
                    started=field[22],
                    is_running=tail.startswith("R"),
                    waits_for_disk=tail.startswith("D"),
                    has_ended=tail.startswith(("Z", "X")),
                    is_before_exec=bool(field[9] & _PF_FORKNOEXEC),
                    resident_bytes=field[24] * _PAGE,
                    seconds=(field[14] + field[15]) / _TICKS,
                    reaped_seconds=(field[16] + field[17]) / _TICKS,
                    page_faults=field[10] + field[11] + field[12] + field[13],
                    user_seconds=(field[14] + field[16]) / _TICKS,
                    system_seconds=(field[15] + field[17]) / _TICKS,
                )
            )
    return found


def _text(path: str) -> str:
    """Return the text of a file in /proc, or "" if its process has just gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""
