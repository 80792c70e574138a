"""What a `paper` job spends outside its runs; state and record must be under 2% of it.

It measures with `mitigauge run`, then times the job's own steps again on that record: two readings
of the state, their judging, and the write with its fsync. Exits 1 past the limit.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from mitigauge.node.files import write_json
from mitigauge.node.state import read_state
from mitigauge.node.state.verify import changes, verify

LIMIT = 0.02


def state_and_record(record: dict[str, Any], path: Path) -> float:
    began = time.perf_counter()
    before = read_state()
    verify(before, {"configuration": "as_booted", "like": before})
    changes(before, read_state())
    write_json(str(path), record)
    return time.perf_counter() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", default=["netcat"], help="default: the shortest")
    parser.add_argument("--folder", default="/var/tmp", help="on the file system of your results")
    given = parser.parse_args()
    shares = []
    with tempfile.TemporaryDirectory(dir=given.folder) as name:
        command = [sys.executable, "-m", "mitigauge", "run", "--protocol=paper"]
        command += [f"--output={name}/out", *(f"--benchmark={each}" for each in given.benchmarks)]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        for path in sorted(Path(name).glob("out/records/*.json")):
            record = json.loads(path.read_text())
            job, made = record["seconds"], record["measurements"]
            timed = sum(run["seconds"] for each in made for run in each["warmups"] + each["runs"])
            steps = [state_and_record(record, Path(name, "again.json")) for _ in range(20)]
            shares.append(max(steps) / job)
            print(
                f"{record['check']}: a job of {job:.2f} s\n"
                f"  state and record: median {statistics.median(steps) * 1000:.1f} ms, slowest of "
                f"{len(steps)} {max(steps) * 1000:.1f} ms, which is {shares[-1]:.3%}\n"
                f"  all outside the runs, with set-up and proofs: {job - timed:.2f} s, "
                f"{1 - timed / job:.1%}\n"
                f"  warnings: {[text for each in made for text in each['warnings']]}"
            )
    print(f"{'under' if max(shares) < LIMIT else 'NOT under'} {LIMIT:.0%}")
    return 0 if max(shares) < LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
