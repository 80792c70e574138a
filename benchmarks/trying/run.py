"""Measures how fast and how right `mitigauge try` is. Exits 1 if an aim is missed.

Run it on an idle machine. Give the names of some parts, or none for all.
"""

import argparse
import json
import math
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from mitigauge.node import paired
from mitigauge.stats.compare import compare
from mitigauge.stats.spread import TAIL, critical
from mitigauge.store.sources import load

RUN_SECONDS = 0.05
TRY = [sys.executable, "-m", "mitigauge", "try", "--json", "--output=out"]
SITE = "".join(f'configuration.work_{n}.environment.WORK = "{n}"\n' for n in (100, 102, 104))


class Bench:
    def __init__(self, folder: Path):
        self.folder, self.program = folder, str(folder / "work")
        subprocess.run(["cc", "-O2", "-o", self.program, Path(__file__).with_name("work.c")])
        (folder / "site.toml").write_text(SITE)

    def command(self, kind: str) -> list[str]:
        """Return a command that takes about 50 ms."""
        each = min(timed([self.program, kind, "1e7"]) for _ in range(10)) / 1e7
        return [self.program, kind, str(round(RUN_SECONDS / each))]

    def row(self, configuration: str, seconds: float, command: list[str]) -> dict:
        """Return the comparison, with the seconds that the job and the whole command took."""
        options = ["--site=site.toml", f"--configuration={configuration}", f"--seconds={seconds}"]
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        began = time.perf_counter()
        done = subprocess.run([*TRY, *options, *command], cwd=self.folder, capture_output=True)
        whole = time.perf_counter() - began
        (row,) = json.loads(done.stdout)["comparisons"]
        records = [json.loads(path.read_text()) for path in self.folder.glob("out/records/*")]
        found = [record["measurements"][0] for record in records]
        runs = sum(run["seconds"] for each in found for run in each["warmups"] + each["runs"])
        return row | {"job": records[0]["seconds"], "own": whole - runs}


def timed(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - began


def first_verdict(bench: Bench) -> bool:
    shutil.rmtree(bench.folder / "out", ignore_errors=True)
    began, first = time.perf_counter(), math.inf
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(TRY, cwd=bench.folder, **pipes) as process:
        for line in process.stderr:
            if re.search(r"%.*, (ok|slower)$", line):
                first = min(first, time.perf_counter() - began)
    whole = time.perf_counter() - began
    print(f"No command: the first verdict after {first:.0f} s (aim: 60), the end after "
          f"{whole:.0f} s (aim: 120)")  # fmt: skip
    return first <= 60 and whole <= 120


def decisions(bench: Bench) -> bool:
    command, is_met = bench.command("steady"), True
    for work, truth in ((100, "ok"), (104, "slower")):
        rows = [bench.row(f"work_{work}", 10, command) for _ in range(10)]
        right, own = sum(r["verdict"] == truth for r in rows), max(r["own"] for r in rows)
        print(
            f"{work - 100}% more work: {truth} in {right} of 10 tries (aim: 9), after a median of "
            f"{median(r['job'] for r in rows):.1f} s. Own time: at most {own:.1f} s (aim: 5)"
        )
        is_met &= right >= 9 and own <= 5
    return is_met


def coverage(bench: Bench) -> bool:
    """Each round of one campaign is a try of 2 s, which spares 100 start-ups."""
    tables = (
        f'application.{kind} = {{ command = {json.dumps(bench.command(kind))}, success = "" }}\n'
        for kind in ("steady", "unsteady")
    )
    (bench.folder / "both.toml").write_text(SITE + "".join(tables))
    options = ["--site=both.toml", "--configuration=work_100", "--benchmark=steady,unsteady"]
    options += ["--protocol=smoke", "--boots=100", "--output=rounds"]
    subprocess.run([*TRY[:3], "run", *options], cwd=bench.folder, capture_output=True, check=True)
    runs, is_met = load([bench.folder / "rounds"]).runs, True
    for (kind,), own in runs.group_by("benchmark", maintain_order=True):
        intervals = [compare(one).comparisons[0].interval for one in own.partition_by("round")]
        covered = sum(low <= 0 <= high for low, high in intervals)
        reach = median((high - low) / 2 for low, high in intervals)
        print(f"No change, {kind}, 2 s: ±{reach:.2%} covers the truth {covered} of 100 (aim: 90)")
        is_met &= covered >= 90
    return is_met


def hyperfine(bench: Bench) -> bool:
    """The truth is the tolerance itself, so that mitigauge cannot stop early."""
    command, errors = bench.command("steady"), {"mitigauge": [], "hyperfine": []}
    more = [*command[:2], str(round(int(command[2]) * 1.02))]
    starting = min(timed([*command[:2], "0"]) for _ in range(50))
    truth = 0.02 * (1 - starting / min(timed(command) for _ in range(20)))
    for _ in range(10):
        errors["mitigauge"].append(abs(bench.row("work_102", 10, command)["slowdown"] - truth))
        options = ["-N", "--style=none", f"--runs={round(5 / RUN_SECONDS)}", "--export-json=h.json"]
        both = [" ".join(command), " ".join(more)]
        subprocess.run(["hyperfine", *options, *both], cwd=bench.folder, capture_output=True)
        first, second = json.loads((bench.folder / "h.json").read_text())["results"]
        errors["hyperfine"].append(abs(second["mean"] / first["mean"] - 1 - truth))
    ours, theirs = map(median, errors.values())
    print(
        f"2% more work, 10 s: a median error of {ours:.2%}, and hyperfine's is {theirs:.2%}. "
        f"Ratio: {ours / theirs:.2f} (aim: 0.33)"
    )
    return ours <= theirs / 3


def launcher(bench: Bench) -> bool:
    """The two alternate, because on a shared host the cost itself changes from minute to minute."""
    command, ours, theirs = bench.command("stores"), [], []
    for _ in range(10):
        ours.append(math.log1p(bench.row("ssbd", 2, command)["slowdown"]))
        pairs = []
        for _ in range(8):
            ways = random.sample(["plain", "ssbd"], 2)
            seconds = {way: timed([bench.program, way, *command]) for way in ways}
            pairs.append(math.log(seconds["ssbd"] / seconds["plain"]))
        theirs.append(paired.estimate(pairs).effect)
    found = paired.estimate([one - other for one, other in zip(ours, theirs, strict=True)])
    reach = float(critical(found.dof, TAIL)) * math.sqrt(found.variance)
    print(
        f"ssbd: {math.exp(median(ours)):.2f} times as long, and {math.exp(median(theirs)):.2f} by "
        f"a plain launcher. Their ratio: {math.exp(found.effect):.3f} ±{reach:.3f} (aim: 1)"
    )
    return abs(found.effect) <= reach


def main() -> int:
    parts = {f.__name__: f for f in (first_verdict, decisions, coverage, hyperfine, launcher)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="*", help=", ".join(parts))
    names = parser.parse_args().part or parts
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        missed = [name for name in names if not parts[name](bench)]
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
