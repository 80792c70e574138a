"""Predicts the programs' slowdowns under ssbd and ibpb on this CPU, and measures them.

`mitigauge predict` refuses these configurations, so this asks its model directly, and counts how
often the range misses. It reboots nothing.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import tomli_w
from judge import span
from profile_each import profile_each
from programs import HERE, prepare

from mitigauge.predict.calibration import calibrate
from mitigauge.predict.forecast import read_application
from mitigauge.predict.model import Assumptions, estimate
from mitigauge.stats.compare import compare
from mitigauge.store.sources import load

SCALE, PROFILES = 6, 3


def measure(inputs: Path, output: Path) -> None:
    listing = inputs / "programs.toml"
    listing.write_text("".join((HERE / f"{n}.toml").read_text() for n in ("programs", "held_out")))
    plan = prepare(inputs, listing, SCALE, seen_as=inputs)
    # None of the others stores and loads through computed indices, as this loop does.
    subprocess.run(["cc", "-O2", "-o", inputs / "work", HERE.parent / "trying/work.c"], check=True)
    plan["programs"]["stores"] = [str(inputs / "work"), "stores", "1e8"]
    for _ in range(PROFILES):
        profile_each(plan["programs"], output / "profiles")
    site: dict = {"benchmarks": [*plan["calibration"], *plan["programs"]], "sizes": {}}
    site["application"] = {k: {"command": v, "success": ""} for k, v in plan["programs"].items()}
    for name, (check, sizes, _) in plan["calibration"].items():
        site["sizes"].setdefault(check, {}).update(sizes if name == check else {name: sizes})
    (output / "site.toml").write_text(tomli_w.dumps(site))
    command = [sys.executable, "-m", "mitigauge", "run", "--site=site.toml", "--protocol=smoke"]
    command += ["--configuration=ssbd,ibpb", "--output=campaign"]
    subprocess.run(command, cwd=output, check=True, stdout=subprocess.DEVNULL)


def judge(output: Path) -> None:
    runs = load([output / "campaign"]).runs
    measured = {(row.benchmark, row.configuration): row for row in compare(runs).comparisons}
    for known in calibrate(runs, None):
        print(f"\n| Program | Measured under {known.configuration} | Predicted |\n|---|--:|--:|")
        programs, missed, clearly = sorted((output / "profiles").iterdir()), 0, 0
        for program in programs:
            path = min(program.iterdir(), key=lambda p: json.loads(p.read_text())["seconds"])
            ours = estimate(read_application(str(path)).demands, known, Assumptions())
            truth, (low, high) = measured[program.name, known.configuration], ours.interval
            missed += not low <= truth.slowdown <= high
            clearly += truth.interval[0] > high or truth.interval[1] < low
            print(
                f"| {program.name} | {span(truth.slowdown, truth.interval)} "
                f"| {span(ours.slowdown, ours.interval)} |"
            )
        print(
            f"The range misses {missed} of {len(programs)} programs, and {clearly} of them by more "
            "than their noise."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a new folder, or an earlier one to judge again")
    output = parser.parse_args().output.resolve()
    if not output.exists():
        output.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as inputs:
            measure(Path(inputs), output)
    judge(output)


if __name__ == "__main__":
    main()
