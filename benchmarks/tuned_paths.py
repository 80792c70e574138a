"""Sets blur and mnist beside the same work run by hand; the fastest runs must agree within 3%.

By hand, blur is its script under a plain mpirun and Octave, bound and on one BLAS thread; mnist is
by_hand/mnist.py. Exits 1 if they disagree.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from in_turns import fastest
from one_job import Job, built

from mitigauge.paths import DATA
from mitigauge.settings.protocols import size
from mitigauge.settings.site import Site

TOLERANCE = 0.03
Pair = tuple[Job, Callable[[], list[float]]]


def printed(command: list[object], **variables: str) -> list[str]:
    words, env = [str(word) for word in command], os.environ | variables
    done = subprocess.run(words, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout.splitlines()


def blur(folder: Path, given: argparse.Namespace) -> Pair:
    """Each worker has the paper's block."""
    program, sizes = built("blur", folder), size(Site(), "paper", "blur").sizes
    sizes["workers"] = given.workers
    command: list[object] = ["mpirun", "--allow-run-as-root", "-np", given.workers]
    command += ["--bind-to", "core", "octave-cli", program.with_name("blur.m"), program.parent]
    command += [sizes["rows_per_worker"], sizes["columns"], given.runs]

    def by_hand() -> list[float]:
        lines = printed(command, OPENBLAS_NUM_THREADS="1")
        return [json.loads(line)["seconds"] for line in lines if '"seconds"' in line]

    return Job(folder, program, sizes=sizes, runs=given.runs), by_hand


def mnist(folder: Path, given: argparse.Namespace) -> Pair:
    """One epoch at the paper's batch size."""
    sizes = size(Site(), "quick", "mnist").sizes | {"digits": given.digits, "accuracy_floor": 0.2}
    inputs = runpy.run_path(str(DATA / "checks/mnist.py"))["prepare"](Site(), sizes, folder)
    script = Path(__file__).with_name("by_hand") / "mnist.py"
    command = [sys.executable, script, inputs["file"], sizes["batch"], given.runs]

    def by_hand() -> list[float]:
        lines = printed(command, TF_ENABLE_ONEDNN_OPTS="1", CUDA_VISIBLE_DEVICES="-1")
        return [float(line) for line in lines]

    program = DATA / "checks/src/mnist/mnist_runs.py"
    return Job(folder, program, sizes=sizes, inputs=inputs, runs=given.runs), by_hand


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["blur", "mnist"])
    parser.add_argument("--workers", type=int, default=2, help="at most one a core")
    parser.add_argument("--digits", type=int, default=2048)
    parser.add_argument("--turns", type=int, default=10)
    parser.add_argument("--runs", type=int, default=3, help="in each turn")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        job, by_hand = {"blur": blur, "mnist": mnist}[given.check](Path(folder), given)
        ours, theirs = fastest({"mitigauge": job.seconds, "by hand": by_hand}, given.turns, "s")
        print("  the record's facts:", json.dumps(job.record()["measurements"][0]["facts"]))
    agree = abs(ours / theirs - 1) <= TOLERANCE
    print(f"  {ours / theirs - 1:+.1%}: {'within' if agree else 'NOT within'} {TOLERANCE:.0%}")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
