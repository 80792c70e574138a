"""Directions, job shapes and the placing of runs, without a job."""

from types import SimpleNamespace

import pytest
from reframe.core.schedulers import Job

from mitigauge.campaign import architectures
from mitigauge.harness.suite.shape import shape_of
from mitigauge.node.job.workload import Skipped
from mitigauge.settings.site import Site
from mitigauge.store.direction import direction

SITE = Site(slurm={"nodes": "n[1-8]", "partition": "test", "options": ["--constraint=ib"]})
PROCESSOR = SimpleNamespace(num_cpus=16, num_cores=8, num_sockets=2)
NO_REFERENCE = (0, None, None)


@pytest.mark.parametrize(
    ("units", "better"),
    [
        ("MB/s, Gflop/s, GFLOPS, timesteps/s, img/sec, ns/day, IOPS, steps per second", "higher"),
        ("s, us, µs, ms, seconds, s/step, hours/ns, cycles", "lower"),
        (", %, MiB, W, points, B/flop, ps/us, ns/hr, hrs/ns, years/day, GHz", None),
    ],
)
def test_a_unit_tells_the_direction_or_nothing(units, better):
    assert {direction(unit, *NO_REFERENCE) for unit in units.split(", ")} == {better}


@pytest.mark.parametrize(
    ("unit", "reference", "better"),
    [
        ("points", (5, -0.1, None), "higher"),
        ("points", (5, float("-inf"), 0.1), "lower"),
        ("points", (5, -0.1, 0.1), None),
        ("MB/s", (5, -0.1, 0.1), "higher"),
        ("s", (5, -0.1, None), None),
    ],
)
def test_a_reference_tells_it_unless_the_unit_disagrees(unit, reference, better):
    assert direction(unit, *reference) == better


def shape(access=(), **values):
    job = Job("job", sched_access=list(access))
    for name, value in values.items():
        setattr(job, name, value)
    return shape_of(job, PROCESSOR, SITE)


@pytest.mark.parametrize(
    ("values", "nodes", "each"),
    [
        ({}, 1, 1),
        ({"num_tasks": 6, "num_tasks_per_node": 2}, 3, 2),
        ({"num_tasks": 16}, 1, 16),
        ({"num_tasks": 16, "use_smt": False}, 2, 8),
        ({"num_tasks": 4, "num_cpus_per_task": 8}, 2, 2),
        ({"num_tasks": 4, "num_tasks_per_socket": 1}, 2, 2),
        ({"num_tasks": 4, "options": ["-N 4"]}, 4, 1),
        ({"num_tasks": None, "options": ["#SBATCH --nodes=2 --ntasks-per-node=3"]}, 2, 3),
    ],
)
def test_a_job_spans_the_nodes_that_it_asks_for(values, nodes, each):
    found = shape(**values)
    assert (found.nodes, found.tasks_per_node) == (nodes, each)


@pytest.mark.parametrize(
    ("own", "sent"),
    [
        ("skylake", "ib&mg_x&skylake"),
        ("(mg_earlier&ib)&(skylake)", "ib&mg_x&skylake"),
        ("a|b", "ib&mg_x&(a|b)"),
        ("(gpu)&(a|b)", "ib&mg_x&gpu&(a|b)"),
    ],
)
def test_constraints_are_joined_as_any_slurm_takes_them(own, sent):
    options = shape(options=[f"--constraint={own}"]).sbatch_options(SITE, "mg_x")
    assert [each for each in options if "constraint" in each] == [f"--constraint={sent}"]


def test_a_jobs_own_options_are_kept_and_the_site_file_has_the_last_word():
    own = ["--gres=gpu:2", "--mem-per-cpu=1G", "--time=5", "--exclusive=user"]
    options = shape(["-p big"], options=own, num_cpus_per_task=4).sbatch_options(SITE, None)
    assert " ".join(options) == (
        "--cpus-per-task=4 -p big --gres=gpu:2 --mem-per-cpu=1G --ntasks=1 --ntasks-per-node=1 "
        "--partition=test --constraint=ib"
    )


@pytest.mark.parametrize("option", ["-w n1", "--array=1-2", "hetjob", "#DW jobdw", "--ntasks=x"])
def test_a_job_that_cannot_keep_its_shape_is_skipped(option):
    with pytest.raises(Skipped):
        shape(options=[option])


def test_a_run_stays_within_one_architecture_and_groups_stay_fixed(tmp_path):
    plan = SimpleNamespace(nodes=[f"n{n}" for n in range(1, 7)], controls=())
    folder = SimpleNamespace(work=tmp_path, plan=plan, production_states=dict)

    def note(**signatures):
        states = {n: {"architecture": "x", "cpu": {"signature": s}} for n, s in signatures.items()}
        architectures.note_architectures(folder, states)

    note(n2="old", n3="new", n4="old", n5="old")
    for name in architectures.architectures(folder):
        file = architectures.prepared_file(folder, name)
        file.parent.mkdir(parents=True)
        file.write_text('{"nodes": {"two": 2}}')
    assert architectures.suite_units(folder) == {"two": [("n2", "n4"), ("n3",)]}
    note(n1="old")
    assert architectures.suite_units(folder) == {"two": [("n2", "n4"), ("n5", "n1"), ("n3",)]}
