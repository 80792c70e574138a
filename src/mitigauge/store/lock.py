"""Keeps a second mitigauge out of a campaign's folder."""

import contextlib
import fcntl
import os
import socket
import time
from pathlib import Path

from mitigauge.errors import InputError

_STALE_SECONDS = 120


class CampaignLock:
    """This locks a folder with flock, which dies with its holder even under kill -9.

    On NFS and Lustre, flock may be missing or reach one host only. So the file also names its
    holder, who keeps its time fresh.
    """

    def __init__(self, folder: Path):
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / ".driver"
        self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        host, _, pid = os.pread(self._file, 300, 0).decode(errors="replace").strip().partition(" ")
        if self._is_held(host, pid):
            os.close(self._file)
            raise InputError(
                f"{folder} is in use by mitigauge, process {pid or '?'} on {host or 'this host'}. "
                f"Let it finish, or stop it; from another host, then wait {_STALE_SECONDS} s."
            )
        os.ftruncate(self._file, 0)
        os.pwrite(self._file, f"{socket.gethostname()} {os.getpid()}\n".encode(), 0)

    def refresh(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self._path)

    def close(self) -> None:
        os.ftruncate(self._file, 0)
        os.close(self._file)

    def _is_held(self, host: str, pid: str) -> bool:
        here = host == socket.gethostname()
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:
            if here:
                return Path("/proc", pid).exists()
        age = time.time() - os.fstat(self._file).st_mtime
        return bool(host) and not here and age < _STALE_SECONDS
