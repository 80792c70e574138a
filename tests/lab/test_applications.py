"""Applications that span nodes, on a real Slurm whose nodes are slurmd daemons."""

import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.lab

SPAN = """
[application.span]
command = ["$LAB/share/work/ranks"]
success = '^greeting=héllo hosts=(n1 n1 n2 n2|n3 n3 n4 n4)$'
output = "result.txt"
nodes = 2
ranks_per_node = 2
environment = { GREETING = "héllo" }
runs = 1
metric.rate = { pattern = 'rate=(\\S+)', unit = "sums/s", better = "higher" }
[sizes.span]
warmups = 0
[application.wide]
command = ["true"]
success = ""
nodes = 8
"""
LAUNCHERS = {"mpirun": "", "srun": '[mpi]\nlauncher = "srun"\nflavour = "pmix"\n'}
AS_BOOTED = ["--configuration", "as_booted", "--boots", 1]


@pytest.fixture
def start(start_lab, shared_campaign_on):
    def start(settings, nodes=2):
        # These nodes share /tmp, where each one's PMIx would make the same folder.
        how = {"settings": settings, "slurm_conf": "TmpFS=/run/scratch", "guests": False}
        lab = start_lab("--nodes", nodes, "--cpus", 2, **how)
        source = Path(__file__).with_name("ranks.c")
        subprocess.run(["mpicc", source, "-o", lab.work / "ranks"], check=True)
        return shared_campaign_on(lab)

    return start


def measurements(campaign):
    return [each for record in campaign.records() for each in record["measurements"]]


@pytest.mark.parametrize(
    ("launcher", "groups"),
    [("srun", ["n1+n2"]), pytest.param("mpirun", ["n1+n2", "n3+n4"], marks=pytest.mark.slow)],
)
def test_a_run_spans_its_group_and_gives_a_rate(start, launcher, groups):
    campaign = start(SPAN + LAUNCHERS[launcher], nodes=2 * len(groups))
    done = campaign.run(*AS_BOOTED, "--benchmark", "span.rate", "--benchmark", "wide")
    assert done.returncode == 0, done.stderr
    assert [each[2:] for each in campaign.measured()] == [
        (name, group) for name in ("span", "span.rate") for group in groups
    ]
    assert "sums/s" in done.stdout
    (record,) = campaign.records("ok")
    assert [node for node, seen in record["nodes"].items() if seen["after"]] == [
        node for group in groups for node in group.split("+")
    ]
    (skipped,) = campaign.records("skipped")
    assert f"wide needs 8 nodes, and the campaign has {2 * len(groups)}" in skipped["reason"]


@pytest.mark.slow
def test_gpus_are_asked_of_slurm(start):
    campaign = start('[application.gpu]\ncommand = ["true"]\nsuccess = ""\ngpus_per_node = 1')
    done = campaign.run(*AS_BOOTED, "--benchmark", "gpu")
    assert done.returncode != 0
    assert "Invalid generic resource" in " ".join(done.stderr.split())


@pytest.mark.slow
@pytest.mark.skipif(not all(map(shutil.which, ["lmp", "hpcc"])), reason="needs lmp and hpcc")
def test_one_campaign_gives_verdicts_for_two_node_lammps_hpl_and_an_unedited_check(start):
    campaign = start(
        """
        sizes = { lammps.warmups = 0, hpcc.warmups = 0, lammps.steps = 20 }
        application.hpcc = { ranks_per_node = 1, runs = 1 }
        reframe.check."*" = { runs = 1, warmups = 0 }
        [application.lammps]
        nodes = 2
        ranks_per_node = 1
        runs = 1
        # These nodes share their cores, so a rank that waits must let the other run.
        environment = { OMP_NUM_THREADS = "1", OMPI_MCA_mpi_yield_when_idle = "1" }
        """
    )
    sides = ["--configuration", "baseline", "--configuration", "pti", "--boots", 2]
    check = ["--check", Path(__file__).with_name("copy_check.py")]
    done = campaign.run(*sides, "--benchmark", "lammps", "--benchmark", "hpcc", *check)
    print(done.stdout)
    assert [m["reason"] for m in measurements(campaign) if m["reason"]] == [], done.stderr
    rows = {row["benchmark"]: row for row in campaign.comparisons().values()}
    assert {name: (row["unit"], row["nodes"], row["boots"]) for name, row in rows.items()} == {
        "lammps.timesteps": ("timesteps/s", 1, 2),
        "hpcc.hpl": ("GFLOP/s", 2, 4),
        "hpcc.stream_triad": ("GB/s per rank", 2, 4),
        "copy": ("s", 2, 4),
        "copy.rate": ("MB/s", 2, 4),
    }
    assert all(row["interval"] for row in rows.values())
    assert campaign.lab.is_back()
