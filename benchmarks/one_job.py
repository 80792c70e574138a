"""Starts a real measuring job on this machine, with no ReFrame or campaign around it."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from mitigauge.campaign import staging
from mitigauge.harness.catalogue import catalogue
from mitigauge.jobs.workspace import Workspace
from mitigauge.settings.site import Site

Json = dict[str, Any]


def built(check: str, folder: Path) -> Path:
    """A shipped check's program, in a compiled copy of its sources."""
    found = next(each for each in catalogue(Site()) if each.name == check)
    program = staging.copy_program(found, folder)
    staging.build(found, folder)
    return program


class Job:
    """`given` overrides the keys of the job's one BenchmarkSpec."""

    def __init__(self, folder: Path, program: Path, python: str = sys.executable, **given: Any):
        self.path = folder / "record.json"
        defaults = {
            "benchmark": program.parent.name,
            "program": str(program),
            "version": 1,
            "placement": "node",
            "units": [["here"]],
            "sizes": {},
            "parameters": {},
            "inputs": {},
            "runs": 1,
            "warmups": 0,
            "scratch": None,
            "mpi": Site().mpi.model_dump(),
        }
        spec = {
            "heading": {"process": None},
            "record": str(self.path),
            "limit_seconds": 3600,
            "controls": [],
            "proves_process": False,
            "expectations": {"here": {"configuration": "as_booted"}},
            "benchmarks": [defaults | given],
        }
        space = Workspace(Site(), folder)
        space.install()
        self.command = [
            python,
            *space.command("job.measuring", folder / "job.json", ["here"], spec)[1:],
        ]

    def record(self) -> Json:
        return dict(json.loads(self.path.read_text()))

    def measure(self) -> Json:
        """The measurement. A job that fails has said why, and ends this program too."""
        if subprocess.run(self.command).returncode:
            sys.exit(1)
        return dict(self.record()["measurements"][0])

    def seconds(self) -> list[float]:
        return [run["seconds"] for run in self.measure()["runs"]]
