"""Node types come from the site file and from Slurm, and take only their own CPU's results."""

import tomllib

import pytest
from pytest import approx

from mitigauge.cost import node_types
from mitigauge.errors import InputError

WORKLOAD = '[[workload]]\nbenchmark = "md"\n'
GOLD = "Xeon Gold 6248 (6-85-7)"


def shown(name, partitions="cpu", cpus=40, more="Gres=(null)", features="mg_normal"):
    return (
        f"NodeName={name} CoresPerSocket=20  CPUAlloc=0 CPUEfctv={cpus} CPUTot={cpus + 2} "
        f"AvailableFeatures={features} {more} RealMemory=132096 MemSpecLimit=1024 State=IDLE "
        f"ThreadsPerCore=1 Partitions={partitions}  CfgTRES=cpu={cpus},mem=129G\n"
    )


CLUSTER = [
    shown("c001", "cpu,debug", features="mg_normal,mg_pti"),
    *map(shown, ("c002", "c003")),
    shown("c004", features="skylake"),
    shown("big1", cpus=80),
    shown("o1", "old"),
    shown("g1", "gpu", more="Gres=gpu:a100:3(S:0,1),gpu:1,shard:64"),
    shown("login1", "(null)"),
    shown("next1").replace("IDLE", "FUTURE"),
]


@pytest.fixture
def slurm(monkeypatch):
    monkeypatch.setattr(node_types.Slurm, "call", lambda *_: "Welcome!\n" + "".join(CLUSTER))
    return lambda: node_types.ask_nodes(None)


def by_type(cost):
    return {each.node_type: (each.node_hours, each.matched) for each in cost.by_node_type}


def test_a_site_writes_only_its_workloads(centre, slurm):
    jobs = [
        {"NodeList": "c[002-004]", "NNodes": 3, "AllocCPUS": 60, "AllocTRES": "mem=1G"},
        {"NodeList": "c001", "Partition": "debug", "AllocCPUS": 1, "AllocTRES": "mem=32G"},
        {"NodeList": "big1", "AllocTRES": ""},
        {"NodeList": "o1", "Partition": "old", "AllocTRES": ""},
        {"NodeList": "g1", "Partition": "gpu", "AllocCPUS": 1, "AllocTRES": "gres/gpu=3"},
    ]
    text = centre.sacct(*jobs, columns=[*centre.columns, "AllocTRES"])
    runs = [centre.runs(cpu=GOLD, node="c001")]
    costs = centre.costs(text, WORKLOAD, runs, slurm=slurm)
    assert costs.nodes == 7
    assert by_type(costs.costs[0]) == {
        "cpu_40c_128g": approx((12.5, 12.5)),
        "cpu_40c_128g_skylake": approx((5, 0)),
        "cpu_80c_128g": (5, 0),
        "old_40c_128g": (10, 0),
        "gpu_40c_128g_4gpu": (7.5, 0),
    }
    table = costs.costs[0].unmatched[0].hint.partition("add:\n")[2].replace("MODEL", "Gold 6248")
    assert tomllib.loads(table)["node_type"]["old_40c_128g"]["nodes"] == "o1"
    more = centre.costs(text, WORKLOAD + table, runs, slurm=slurm)
    assert (more.nodes, more.costs[0].matched) == (7, approx(22.5))


@pytest.mark.parametrize(
    ("keys", "hours", "nodes"), [("", 7.5, 5), ("cpus = 80", 5, 5), ("count = 9", 7.5, 9)]
)
def test_slurm_fills_in_what_a_table_leaves_out(centre, slurm, keys, hours, nodes):
    text = centre.sacct({"AllocCPUS": 20}, {"AllocCPUS": 20, "NodeList": "big1"})
    costs = centre.costs(text, centre.site.replace("cpus = 40", keys), slurm=slurm)
    assert (costs.costs[0].matched, costs.nodes) == (hours, nodes)
    assert {note.kind for note in costs.warnings} == {"short_period", "one_user"}


def test_slurm_is_not_asked_if_the_tables_say_all(centre):
    site = centre.site.replace("cpus = 40", "cpus = 40\ncount = 3")
    assert centre.costs(centre.sacct({}), site, slurm=pytest.fail).nodes == 3


def test_the_slurm_of_another_cluster_is_not_used(centre, slurm):
    costs = centre.costs(centre.sacct({"NodeList": "x1"}), slurm=slurm)
    assert costs.nodes == 1 and "no_slurm" in {note.kind for note in costs.warnings}


def test_with_no_table_and_no_slurm_the_cost_is_unknown(centre):
    with pytest.raises(InputError, match=r"no \[node_type.NAME\] table.*scontrol was not found"):
        centre.costs(centre.sacct({}), WORKLOAD)


def two_types(centre, first, second, node):
    site = centre.site.replace("6-85-7", first)
    site += f'\n[node_type.small]\nnodes = "s1"\ncpu = "{second}"\n'
    text = centre.sacct({}, {"NodeList": "s1"})
    cost = centre.cost(text, site, [centre.runs(cpu=GOLD, node=node)])
    return sorted(each.node_type for each in cost.by_node_type if each.matched)


@pytest.mark.parametrize(
    ("first", "second", "node", "matched"),
    [
        ("6-85-7", "6-85-7", "c001", ["cascade"]),
        ("6-85-7", "6-85-7", "s1", ["small"]),
        ("Gold 6248", "6-85-7", "test1", ["cascade"]),
        ("Gold 6248", "Gold 6248", "c001", ["cascade", "small"]),
        ("Gold 6248", "Silver 4210", "s1", ["cascade"]),
        ("", "", "s1", ["small"]),
    ],
)
def test_a_result_goes_to_the_types_that_are_shown_to_have_its_cpu(
    centre, first, second, node, matched
):
    assert two_types(centre, first, second, node) == matched


def test_a_signature_that_leaves_a_choice_is_refused(centre):
    with pytest.raises(InputError, match="fit the node types cascade, small"):
        two_types(centre, "6-85-7", "6-85-7", "test1")
