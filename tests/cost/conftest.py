"""Made-up accounting and synthetic timings, with known answers."""

import io
import tomllib

import polars as pl
import pytest

from mitigauge.cost.estimate import read_costs
from mitigauge.cost.usage import Accounting
from mitigauge.errors import InputError
from mitigauge.settings.schema import Site
from mitigauge.stats.compare import compare

SITE = """
[node_type.cascade]
partitions = ["cpu", "long"]
cpu = "6-85-7"
cpus = 40

[[workload]]
benchmark = "md"
match = { JobName = "^(gmx|md_)", Account = "^chem" }
"""
JOB = {
    "JobID": "1",
    "JobName": "gmx",
    "Account": "chem",
    "User": "ada",
    "Partition": "cpu",
    "State": "COMPLETED",
    "Start": "2026-06-01T00:00:00",
    "End": "2026-06-01T10:00:00",
    "Elapsed": "10:00:00",
    "Timelimit": "1-00:00:00",
    "NNodes": "1",
    "AllocCPUS": "40",
    "NodeList": "c001",
}


def no_slurm():
    raise InputError("scontrol was not found.")


class Centre:
    site = SITE
    columns = tuple(JOB)

    def sacct(self, *jobs, columns=columns):
        """Unless a job says otherwise, it has a node of its own."""
        own = ({"JobID": 100 + n, "NodeList": f"c{n + 1:03}"} for n in range(len(jobs)))
        rows = [JOB | each | job for each, job in zip(own, jobs, strict=True)]
        lines = [columns, *([str(row[name]) for name in columns] for row in rows)]
        return "".join("|".join(line) + "\n" for line in lines)

    def runs(
        self, benchmark="md", slowdown=0.1, cpu="Xeon (6-85-7)", noise=0.001, boots=4, node=""
    ):
        return pl.DataFrame(
            {"configuration": name, "benchmark": benchmark, "node": node or cpu, "cpu": cpu}
            | {"boot": f"{name}{boot}", "seconds": 10 * factor * (1 + noise * boot / 3)}
            for name, factor in (("production", 1), ("update", 1 + slowdown))
            for boot in range(boots)
        )

    def costs(self, text, site=SITE, runs=None, names=False, slurm=no_slurm, asked=None):
        result = compare(pl.concat(runs or [self.runs()]), None)
        file = io.BytesIO(text if isinstance(text, bytes) else text.encode())
        accounting = Accounting(file, "jobs.txt", slurm, asked)
        return read_costs(accounting, Site(**tomllib.loads(site)), result, names)

    def cost(self, *arguments, **options):
        (cost,) = self.costs(*arguments, **options).costs
        return cost


@pytest.fixture(scope="session")
def centre():
    return Centre()
