"""One boot's work on a lab node: proves the state, times everything in turns, and profiles.

A campaign would take a job for each program. One job for all fits many more runs into a boot.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from profile_each import profile_each
from time_each import measure, write_record

from mitigauge.node.state import read_state
from mitigauge.node.state.verify import verify


def main(shared: Path, folder: Path, configuration: str, seconds: float) -> None:
    state = read_state()
    expectation = json.loads((shared / f"{configuration}.json").read_text())
    if faults := verify(state, expectation).faults:
        sys.exit(f"The node is not in {configuration}: {faults}")
    folder.mkdir()
    subprocess.run(["tar", "-xf", shared / "inputs.tar", "-C", folder], check=True)
    os.environ["TMPDIR"] = str(folder)
    plan = json.loads((folder / "plan.json").read_text())
    # The first run of each reads its files from the host.
    for name in plan["programs"]:
        measure(folder, name)
    if configuration == "baseline":
        profile_each(plan["programs"], shared / "profiles")
    names, measurements = [*plan["calibration"], *plan["programs"]], []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(measurements) < 2 * len(names):
        measurements.append(measure(folder, names[len(measurements) % len(names)]))
    write_record(shared / "campaign", configuration, state["boot_id"], measurements)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], float(sys.argv[4]))
