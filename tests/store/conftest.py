import json
import random
import uuid

import pytest

from mitigauge.stats.compare import compare_study
from mitigauge.store.sources import load

HEADER = "configuration,benchmark,node,boot,seconds"


def _state(node, configuration):
    return {
        "hostname": node,
        "pti": configuration == "pti",
        "retpoline": False,
        "microcode": "0x2e",
        "microcodes": ["0x2e"],
        "kernel": "6.1.0",
        "mitigations_on": [],
        "cmdline": f"tried={configuration}",
        "cpu": {"name": "Xeon E5-2683 v3", "signature": "6-63-2"},
    }


def _measurement(benchmark, node, boot, factor, dice):
    seconds = factor * dice.lognormvariate(0, 0.01)
    runs = [
        {"seconds": seconds + dice.expovariate(50), "user_seconds": 0.25, "system_seconds": 0.5}
        for _ in range(3)
    ]
    return {
        "benchmark": benchmark,
        "node": node,
        "nodes": [node],
        "boot": boot,
        "control": False,
        "status": "ok",
        "work": {"bytes": 1000, "version": 1},
        "warmups": [{"seconds": 0.001}],
        "runs": runs,
    }


@pytest.fixture
def campaign(tmp_path):
    """Writes a campaign of synthetic timings: two nodes, three rounds, three runs a boot."""

    def write(name="campaign", factors=None, benchmark="dd_local", emulated=False, **plan):
        factors = factors or {"baseline": 1, "pti": 1.5}
        folder, dice = tmp_path / name, random.Random(name)
        (folder / "records").mkdir(parents=True)
        plan = {"format": 1, "kind": "mitigauge-campaign", "id": name, "rounds": 3} | plan
        plan = {"baseline": next(iter(factors)), "tolerance": 0.02} | plan
        (folder / "campaign.json").write_text(json.dumps(plan))
        for number in 1, 2, 3:
            for index, (configuration, factor) in enumerate(factors.items()):
                boots = {n: str(uuid.UUID(int=dice.getrandbits(128))) for n in ("n1", "n2")}
                record = {
                    "format": 1,
                    "kind": "mitigauge-record",
                    "id": f"{name}-{number}-{index}",
                    "campaign": name,
                    "configuration": configuration,
                    "kernel": "mainline",
                    "round": number,
                    "check": benchmark,
                    "started": f"2025-01-01T00:0{number}:0{index}Z",
                    "status": "ok",
                    "reason": None,
                    "emulated": emulated,
                    "nodes": {node: {"before": _state(node, configuration)} for node in boots},
                    "measurements": [
                        _measurement(benchmark, node, boot, factor, dice)
                        for node, boot in boots.items()
                    ],
                }
                (folder / "records" / f"{number}-{index}.json").write_text(json.dumps(record))
        return folder

    return write


@pytest.fixture
def edit():
    def change(path, how):
        document = json.loads(path.read_text())
        how(document)
        path.write_text(json.dumps(document))

    return change


@pytest.fixture
def judged(tmp_path):
    """Compare files of rows, each of which becomes a CSV file."""

    def judge(*files, header=HEADER):
        for number, rows in enumerate(files):
            lines = [header, *(",".join(map(str, row)) for row in rows)]
            (tmp_path / f"{number}.csv").write_text("\n".join(lines))
        return compare_study(load(tmp_path / f"{number}.csv" for number in range(len(files))))

    return judge
