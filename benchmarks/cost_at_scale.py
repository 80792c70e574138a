"""Times `mitigauge cost` on five million made-up jobs, beside polars reading the same file.

Whole processes, interleaved, fastest of N. Exits 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from compare_at_scale import MITIGAUGE, best, cost, within

HERE = Path(__file__).parent
BENCHMARKS = {"md": "^(gmx|md_)", "vasp": "^vasp", "wrf": "^wrf", "python": "^(python|train)"}
NODE_TYPES = {
    "by partition": ('partitions = ["cpu"]', 'partitions = ["long"]'),
    "by nodes": ('nodes = "c[0001-2000]"', 'nodes = "c[2001-4000]"'),
}


def site(path: Path, members: tuple[str, str]) -> Path:
    tables = [f"[node_type.t{n}]\n{each}\ncpus = 40\n" for n, each in enumerate(members)]
    for name, pattern in BENCHMARKS.items():
        tables.append(f'[[workload]]\nbenchmark = "{name}"\nmatch.JobName = "{pattern}"\n')
    path.write_text("".join(tables))
    return path


def synthetic_runs(path: Path) -> Path:
    lines = (
        f"{side},{name},{boot},{seconds + boot / 700}\n"
        for name in BENCHMARKS
        for side, seconds in (("before", 1), ("after", 1.05))
        for boot in range(5)
    )
    path.write_text("configuration,benchmark,boot,seconds\n" + "".join(lines))
    return path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--steps", action="store_true", help="two for each job, as sacct has them")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        jobs, runs = Path(scratch, "jobs.txt"), synthetic_runs(Path(scratch, "runs.csv"))
        write = [sys.executable, HERE / "cost_jobs.py", str(given.jobs), jobs]
        subprocess.run([*write, *["--steps"] * given.steps], check=True)
        print(f"{given.jobs:,} jobs, {jobs.stat().st_size / 1e6:.0f} MB")
        commands: dict[str, list[object]] = {
            "floor": [sys.executable, HERE / "cost_floor.py", jobs]
        }
        for name, members in NODE_TYPES.items():
            tables = site(Path(scratch, f"{name}.toml"), members)
            commands[name] = [MITIGAUGE, "cost", runs, "--jobs", jobs, "--site", tables]
        trials = [[cost(each, 0) for each in commands.values()] for _ in range(given.repeats)]
    costs = dict(
        zip(commands, (best(list(each)) for each in zip(*trials, strict=True)), strict=True)
    )
    floor, met = costs.pop("floor"), []
    print(f"{'floor':14}{floor}")
    for name, found in costs.items():
        print(f"{name:14}{found}")
        in_cpu = f"{found.cpu / floor.cpu:5.2f} in CPU time"
        met.append(within("cost over the floor", found.wall / floor.wall, 3, in_cpu))
        met.append(within("peak memory over 2 GiB", found.gibibytes / 2, 1))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
