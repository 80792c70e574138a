"""Writes a synthetic study for compare_at_scale.py, in one of the forms that `compare` reads.

python benchmarks/compare_studies.py narrow|export|records|one-run NODES PATH
"""

import json
import random
import sys
import uuid
from pathlib import Path

import numpy as np
import polars as pl

from mitigauge.node.state import read_state
from mitigauge.store.csv.writer import csv_chunks
from mitigauge.store.study import complete

CONFIGURATIONS = ("baseline", "pti", "pti_retpoline", "pti_retpoline_microcode", "microcode")
BENCHMARKS = {
    "dd_local": '{"block_bytes":1,"bytes":10485760,"version":1}',
    "netcat": '{"connections":1000,"version":1}',
}
RUNS = 10


def runs(nodes: int, benchmarks: list[str], boots: int = 3, each: int = RUNS) -> pl.DataFrame:
    shape = (boots, len(CONFIGURATIONS), len(benchmarks), nodes, each)
    dice = np.random.default_rng(1)
    seconds = dice.lognormal(0, 0.01, (*shape[:-1], 1)) + dice.exponential(0.02, shape)
    boot, configuration, benchmark, node, _ = np.indices(shape).reshape(len(shape), -1)
    columns = {
        "configuration": pl.Series(CONFIGURATIONS).gather(configuration),
        "benchmark": pl.Series(benchmarks).gather(benchmark),
        "node": pl.Series([f"n{number:05}" for number in range(nodes)]).gather(node),
        "boot": boot + 1,
        "seconds": seconds.ravel() * (1 + configuration / 20),
    }
    return pl.DataFrame(columns)


def write_narrow(path: Path, nodes: int) -> None:
    """300 runs a node: five configurations, two benchmarks, three boots."""
    runs(nodes, list(BENCHMARKS)).write_csv(path, float_precision=6)


def write_one_run(path: Path, nodes: int) -> None:
    """As many runs, each a boot's only one, so that grouping leaves the statistics all of them."""
    benchmarks = [*BENCHMARKS, *(f"{kind}_{n}" for kind in ("fio", "app") for n in range(29))]
    runs(nodes, benchmarks, boots=1, each=1).write_csv(path, float_precision=6)


def write_export(path: Path, nodes: int) -> None:
    """The same runs with all 19 columns filled as a campaign fills them, by export's writer."""
    dice, seconds, name = random.Random(1), pl.col("seconds"), pl.col("configuration")
    ids = [str(uuid.UUID(int=dice.getrandbits(128))) for _ in range(15 * nodes)]
    table = runs(nodes, list(BENCHMARKS)).with_columns(
        seconds.round(9),
        boot=pl.lit(pl.Series(ids)).gather(pl.struct(name, "node", "boot").rank("dense") - 1),
        round=pl.col("boot"),
        kernel=pl.lit("mainline"),
        user_seconds=(seconds / 4).round(6),
        system_seconds=(seconds / 2).round(6),
        cpu=pl.lit("Intel(R) Xeon(R) CPU E5-2683 v3 @ 2.00GHz (6-63-2)"),
        work=pl.col("benchmark").replace_strict(BENCHMARKS),
        release=pl.lit("6.1.0-28-amd64"),
        mitigations=name.str.replace("baseline|^microcode", "none")
        .str.replace("_microcode", "")
        .str.replace("_", " "),
        microcode=pl.when(name.str.ends_with("microcode"))
        .then(pl.lit("0x3c"))
        .otherwise(pl.lit("0x2e")),
        plan_baseline=pl.lit("baseline"),
        plan_tolerance=0.02,
    )
    with path.open("wb") as file:
        file.writelines(csv_chunks(complete(table)))


def write_records(folder: Path, nodes: int) -> None:
    """Ten records a node, each with this machine's real state before and after."""
    machine, dice = read_state(), random.Random(1)
    (folder / "records").mkdir(parents=True)
    for number in range(10 * nodes):
        node, round_, step = f"n{number // 10:05}", number % 10 // 5 + 1, number % 5
        boot = str(uuid.UUID(int=dice.getrandbits(128)))
        state = machine | {"hostname": node, "boot_id": boot}
        fastest = (1 + step / 20) * dice.lognormvariate(0, 0.01)
        times = [fastest + dice.expovariate(50) for _ in range(RUNS)]
        timed = [{"seconds": t, "user_seconds": t / 4, "system_seconds": t / 2} for t in times]
        measurement = {"benchmark": "dd_local", "node": node, "nodes": [node], "status": "ok"}
        measurement |= {"boot": boot, "work": json.loads(BENCHMARKS["dd_local"]), "runs": timed}
        record = {"format": 1, "kind": "mitigauge-record", "id": str(number), "status": "ok"}
        record |= {"configuration": CONFIGURATIONS[step], "kernel": "mainline", "round": round_}
        record |= {"nodes": {node: {"before": state, "after": state}}}
        record |= {"measurements": [measurement]}
        (folder / "records" / f"{number:06}.json").write_text(json.dumps(record))


if __name__ == "__main__":
    form, nodes, path = sys.argv[1:]
    tables = {"narrow": write_narrow, "export": write_export, "one-run": write_one_run}
    write = write_records if form == "records" else tables[form]
    write(Path(path), int(nodes))
