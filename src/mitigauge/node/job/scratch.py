"""Makes and removes a task's private folder, and finds the kind of file system that it is on."""

import contextlib
import fcntl
import os
import re
import shutil
from typing import Dict, Iterator, List, Optional, Tuple

from mitigauge.node.job.workload import WorkFailed
from mitigauge.node.schema import BenchmarkSpec

_HINT = "name another under [paths] in the site file, or with no site in TMPDIR."


def parent_of(spec: BenchmarkSpec) -> Optional[str]:
    return spec["inputs"].get("scratch") or spec["scratch"]


@contextlib.contextmanager
def scratch_folder(parent: Optional[str], node: str) -> Iterator[str]:
    """Make a private folder, and remove it afterwards.

    It is locked while in use, so that `sweep` can tell it from one that a killed job left.
    """
    parent = _or_default(parent)
    sweep(parent, node)
    try:
        folder, lock = _make(parent, node)
    except OSError as error:
        raise WorkFailed(
            f"Cannot make a scratch folder in {parent} on {node}: {error.strerror}. "
            f"Make that writable, or {_HINT}"
        ) from error
    try:
        yield folder
    except (WorkFailed, OSError) as error:
        if _is_full(folder):
            raise WorkFailed(
                f"{parent} on {node} is full. Free some, or {_HINT}\n{error}"
            ) from error
        raise
    finally:
        _remove(folder)
        os.close(lock)


def sweep(parent: Optional[str], node: str) -> None:
    """Remove the folders that this user's killed jobs left on this node.

    Other nodes' folders stay, because their locks may not show here.
    """
    parent = _or_default(parent)
    pattern = re.compile(re.escape(_prefix(node)) + "[0-9a-f]{16}")
    with contextlib.suppress(OSError):
        for name in os.listdir(parent):
            if pattern.fullmatch(name):
                with contextlib.suppress(OSError):
                    _remove_if_abandoned(os.path.join(parent, name))


def sweep_after(benchmarks: List[BenchmarkSpec], node: str) -> None:
    for parent in set(map(parent_of, benchmarks)):
        sweep(parent, node)


def _or_default(parent: Optional[str]) -> str:
    return os.path.abspath(parent or os.environ.get("TMPDIR") or "/var/tmp")


def _prefix(node: str) -> str:
    return f"mitigauge-{node}-"


def _open(folder: str) -> int:
    return os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)


def _make(parent: str, node: str) -> Tuple[str, int]:
    while True:
        folder = os.path.join(parent, _prefix(node) + os.urandom(8).hex())
        os.mkdir(folder, 0o700)
        # Another job may sweep it before it is locked.
        with contextlib.suppress(FileNotFoundError):
            lock = _open(folder)
            with contextlib.suppress(OSError):  # Where nothing can be locked, nothing is swept.
                fcntl.flock(lock, fcntl.LOCK_EX)
            if os.path.isdir(folder):
                return folder, lock
            os.close(lock)


def _remove_if_abandoned(folder: str) -> None:
    lock = _open(folder)
    try:
        if os.fstat(lock).st_uid == os.geteuid():
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(folder)
    finally:
        os.close(lock)


def _remove(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.lexists(folder):  # An application may leave folders that cannot be written.
        for place, inner, _ in os.walk(folder):
            for path in (os.path.join(place, name) for name in inner):
                if not os.path.islink(path):
                    with contextlib.suppress(OSError):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)


def _is_full(folder: str) -> bool:
    try:
        room = os.statvfs(folder)
    except OSError:
        return False
    return bool((room.f_blocks and not room.f_bavail) or (room.f_files and not room.f_favail))


def mounts() -> Iterator[Tuple[str, str, str]]:
    """Yield the source, place and type of each mount, in the order of mounting."""
    with open("/proc/self/mounts", "rb") as table:
        for line in table:
            source, escaped, kind = map(os.fsdecode, line.split(b" ")[:3])
            yield source, re.sub(r"\\([0-7]{3})", lambda c: chr(int(c.group(1), 8)), escaped), kind


def file_system(path: str) -> Dict[str, str]:
    """Return the type and mount point of the file system that holds a path."""
    path, found = os.path.realpath(path) + "/", {"type": "unknown", "mount": ""}
    for _, mount, kind in mounts():
        if path.startswith(mount.rstrip("/") + "/") and len(mount) >= len(found["mount"]):
            found = {"type": kind, "mount": mount}
    return found
