"""Sets the `syscall` benchmark beside `perf bench syscall basic`; they must agree within 10%.

Both make the same number of getppid calls on the same CPU, in turns, and the fastest run of each
is compared. Exits 1 if they disagree.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from in_turns import fastest
from one_job import Job, built

TOLERANCE = 0.10


def perf(calls: int) -> float:
    done = subprocess.run(
        ["perf", "bench", "syscall", "basic", "--loop", str(calls)],
        capture_output=True,
        text=True,
        env={**os.environ, "LC_ALL": "C"},
        # As ours is started. On a busy machine the scheduler shares the CPU out by session.
        start_new_session=True,
    )
    found = re.search(r"([\d.]+) usecs/op", done.stdout)
    if done.returncode or not found:
        sys.exit(f"perf bench syscall failed; it needs perf 5.9 or later. {done.stderr}")
    return float(found[1]) / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000, help="short enough to fit a time slice")
    parser.add_argument("--turns", type=int, default=50)
    arguments = parser.parse_args()
    if not shutil.which("perf"):
        sys.exit("perf is not installed. On Debian its package is linux-perf.")
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    calls = arguments.calls
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder), built("syscall", Path(folder)), sizes={"calls": calls})
        ways = {"mitigauge": lambda: [job.seconds()[0] / calls], "perf": lambda: [perf(calls)]}
        ours, theirs = fastest(ways, arguments.turns, "ns")
    ratio = ours / theirs
    agree = abs(ratio - 1) <= TOLERANCE
    print(f"ratio {ratio:.3f}: {'within' if agree else 'NOT within'} {TOLERANCE:.0%}")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
