"""What a job script runs: `python3 FOLDER KIND SPEC`, with this file as FOLDER's __main__.py."""

import importlib
import json
import signal
import sys
from typing import Any

from mitigauge.node.files import for_this_python

_ENDINGS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM)


def _stop(number: int, _: Any) -> None:
    # Unwinding removes scratch files, ends children and leaves a record. Once is enough.
    for ending in _ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
    raise SystemExit(128 + number)


def main() -> int:
    kind, path = sys.argv[1:3]
    for number in _ENDINGS:
        signal.signal(number, _stop)
    with open(path) as file:
        spec = for_this_python(json.load(file))
    spec["command"] = [sys.executable, "-E", "-S", sys.argv[0], "job.worker", path]
    code: int = importlib.import_module("mitigauge.node." + kind).run(spec)
    return code


if __name__ == "__main__":
    sys.exit(main())
