"""What a job script runs: `python3 FOLDER KIND SPEC`, with this file as FOLDER's __main__.py."""

import importlib
import json
import os
import signal
import sys
import time
from typing import Any

from mitigauge.node.files import for_this_python

_ENDINGS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM)


def _stop(number: int, _: Any) -> None:
    # Unwinding removes scratch files, ends children and leaves a record. Once is enough.
    for ending in _ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
    raise SystemExit(128 + number)


def yield_if_due(path: str) -> bool:
    """Once mitigauge has been dead for long enough, no waiting job may overtake the restore job."""
    try:
        # Opening a file makes NFS read its time anew.
        with open(path) as file:
            if os.fstat(file.fileno()).st_mtime > time.time():
                return False
    except FileNotFoundError:
        return False
    from mitigauge.node.restore import job

    job.cancel_waiting(os.path.dirname(path))
    return True


def main() -> int:
    kind, path = sys.argv[1:3]
    if kind == "restore":
        from mitigauge.node.restore import job

        return job.main(sys.argv[2:])
    for number in _ENDINGS:
        signal.signal(number, _stop)
    with open(path) as file:
        spec = for_this_python(json.load(file))
    spec["command"] = [sys.executable, "-E", "-S", sys.argv[0], "job.worker", path]
    restore = None if kind == "job.worker" else spec.get("restore")
    if restore and yield_if_due(restore):
        return 1
    try:
        code: int = importlib.import_module("mitigauge.node." + kind).run(spec)
    finally:
        if restore:
            yield_if_due(restore)
    return code


if __name__ == "__main__":
    sys.exit(main())
