"""Campaign folders with synthetic timings, whose true slowdowns the tests choose."""

import json
import random

import pytest

from mitigauge.stats.compare import compare_study
from mitigauge.store.sources import load


def state(node, configuration, boot):
    pti = configuration.startswith(("pti", "production"))
    retpoline = "retpoline" in configuration or configuration.startswith("production")
    microcode = "0x3c" if configuration.endswith("microcode") else "0x2e"
    return {
        "pti": pti,
        "retpoline": retpoline,
        "microcode": microcode,
        "microcodes": [microcode],
        "kernel": "6.1.0",
        "cmdline": "ro",
        "boot_id": boot,
        "hostname": node,
        "vulnerabilities": {"meltdown": "Mitigation: PTI" if pti else "Vulnerable"},
        "mitigations_on": ["mds", "spectre_v1"] if configuration.startswith("production") else [],
        "cpu": {"vendor": "GenuineIntel", "name": "Test CPU", "signature": "6-60-1", "count": 28},
        "flags": ["pcid"],
        "bios": {"vendor": "Test", "version": "1.0", "date": "01/01/2018"},
        "settings": {"smt": True, "turbo": True, "governor": "performance"},
        "virtual": False,
        "emulated": False,
    }


class Campaign:
    """`slowdowns` maps each configuration, or kernel/configuration, to its true slowdown."""

    def __init__(self, folder, slowdowns, benchmarks=("dd_local",), nodes=2, rounds=3, noise=0.002):
        self.folder, self.events = folder, []
        self._random, self._noise = random.Random(1), noise
        names = [f"n{number}" for number in range(1, nodes + 1)]
        sides = {label: label.rpartition("/")[::2] for label in slowdowns}
        self.plan = {
            "format": 1,
            "kind": "mitigauge-campaign",
            "id": "c1",
            "mitigauge": "1",
            "created": "2026-01-05T10:00:00Z",
            "site": "test",
            "protocol": "quick",
            "design": "rounds",
            "baseline": next(iter(sides.values()))[1],
            "tolerance": 0.02,
            "seed": 7,
            "rounds": rounds,
            "nodes": names,
            "controls": [],
            "locked": [],
            "benchmarks": list(benchmarks),
            "configurations": [
                {"name": name, "kernel": kernel, "label": label}
                for label, (kernel, name) in sides.items()
            ],
            "order": [list(slowdowns)] * rounds,
            "until_decided": False,
            "command": "mitigauge run --site test --seed 7",
        }
        self.records = [
            self._record(*sides[label], number, benchmark, 1 + slowdown)
            for number in range(1, rounds + 1)
            for label, slowdown in slowdowns.items()
            for benchmark in benchmarks
        ]

    def _record(self, kernel, configuration, number, benchmark, seconds):
        boots = {node: f"{node}-{kernel}-{configuration}-{number}" for node in self.plan["nodes"]}
        states = {node: state(node, configuration, boot) for node, boot in boots.items()}
        return {
            "format": 1,
            "kind": "mitigauge-record",
            "id": f"{kernel}-{configuration}-{number}-{benchmark}",
            "mitigauge": "1",
            "campaign": "c1",
            "site": "test",
            "protocol": "quick",
            "configuration": configuration,
            "kernel": kernel,
            "flavour": kernel,
            "round": number,
            "check": benchmark,
            "benchmarks": [benchmark],
            "job": "1",
            "started": f"2026-01-05T10:{number:02}:00Z",
            "seconds": 9.0,
            "status": "ok",
            "reason": None,
            "emulated": False,
            "virtual": False,
            "nodes": {
                node: {"before": seen, "after": seen, "faults": [], "notes": []}
                for node, seen in states.items()
            },
            "measurements": [
                self._measurement(benchmark, *boot, seconds) for boot in boots.items()
            ],
        }

    def _measurement(self, benchmark, node, boot, seconds):
        fastest = seconds * self._random.lognormvariate(0, self._noise)
        return {
            "benchmark": benchmark,
            "node": node,
            "nodes": [node],
            "boot": boot,
            "control": False,
            "status": "ok",
            "reason": None,
            "work": {"version": 1},
            "parameters": {},
            "facts": {},
            "warnings": [],
            "warmups": [],
            "runs": [
                {"seconds": time, "user_seconds": 0.25, "system_seconds": time - 0.25}
                for time in (fastest * 1.1, fastest)
            ],
        }

    def find(self, **wanted):
        return [record for record in self.records if wanted.items() <= record.items()]

    def measurements(self, **wanted):
        return [m for record in self.find(**wanted) for m in record["measurements"]]

    def lose(self, status, reason, **wanted):
        for record in self.find(**wanted):
            record.update(status=status, reason=reason, measurements=[], nodes={})

    def emulate(self):
        for record in self.records:
            record.update(emulated=True, virtual=True)
            for seen in record["nodes"].values():
                seen["before"].update(emulated=True, virtual=True)

    def save(self):
        (self.folder / "records").mkdir(parents=True, exist_ok=True)
        (self.folder / "campaign.json").write_text(json.dumps(self.plan))
        for number, record in enumerate(self.records):
            (self.folder / f"records/{number:05}.json").write_text(json.dumps(record))
        lines = (json.dumps({"time": "2026-01-05T11:00:00Z", "text": ""} | e) for e in self.events)
        (self.folder / "journal.jsonl").write_text("".join(f"{line}\n" for line in lines))
        return self.folder

    def analyse(self, baseline=None):
        study = load([self.save()])
        return study, compare_study(study, baseline or study.baseline, study.tolerance)


@pytest.fixture
def campaign(tmp_path):
    return lambda *arguments, **options: Campaign(tmp_path / "campaign", *arguments, **options)
