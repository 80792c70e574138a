"""An application's proof and metrics, in a real job on this machine. Their figures are made up."""

import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

from mitigauge.errors import InputError
from mitigauge.plan.layout import units
from mitigauge.settings.applications import Application
from mitigauge.settings.protocols import size
from mitigauge.settings.site import load_site

TOP = Path(__file__).parents[2]
Job = runpy.run_path(str(TOP / "benchmarks/one_job.py"))["Job"]
RATE = {"rate": {"pattern": r"rate=(\S+)", "unit": "GB/s", "better": "higher"}}


@pytest.fixture
def measure(tmp_path):
    def run(table, sizes=None, runs=2):
        places = {key: str(tmp_path / key) for key in ("failed", "prepared")}
        program = TOP / "checks/src/application/application_runs.py"
        given = {"inputs": table.model_dump() | places, "sizes": sizes or {}, "runs": runs}
        job = Job(tmp_path, program, benchmark="app", **given)
        subprocess.run(job.command)
        return {each["benchmark"]: each for each in job.record()["measurements"]}

    return run


def shell(script, **keys):
    return Application(command=["sh", "-c", script], **{"success": "done", "metric": RATE} | keys)


def values(measurement):
    return [run["value"] for run in measurement["runs"]]


@pytest.mark.parametrize("gpus", [0, 2])
def test_gpus_that_no_slurm_can_give_get_a_warning(measure, gpus):
    warnings = measure(shell("echo done rate=1", gpus_per_node=gpus))["app"]["warnings"]
    assert any("gpus_per_node has no effect" in text for text in warnings) == bool(gpus)


def test_the_last_match_counts_and_files_come_after_the_streams(measure):
    script = "echo rate=1 done; echo rate=2 >&2; printf 'rate=3\nrate=%s' $LAST > out_1.txt"
    found = measure(shell(script, output="out_*.txt", environment={"LAST": "4e2"}))
    assert list(found) == ["app", "app.rate"]
    assert values(found["app.rate"]) == [400, 400]


@pytest.mark.parametrize(
    ("script", "keys", "said"),
    [
        ("echo done", {}, "gave no rate"),
        ("echo done rate=0", {}, "gave '0' for rate, which must be a number above zero"),
        ("echo done rate=nan", {}, "gave 'nan' for rate"),
        ("echo done rate=1 INVALID", {"failure": "INVALID"}, "matches its failure pattern"),
        ("echo done rate=1 BAD", {"failure": "^(?=.*BAD)"}, "matches its failure pattern"),
        ("echo done rate=1", {"proof": {"e": {"pattern": "=(.)", "min": 2}}}, "from 2 to inf"),
        ("echo done rate=1; exit 3", {}, "sh exited with 3"),
    ],
)
def test_a_failed_run_says_why_and_keeps_its_output(measure, tmp_path, script, keys, said):
    (failed,) = measure(shell(script, **keys)).values()
    assert (failed["status"], failed["runs"]) == ("failed", [])
    assert said in failed["reason"]
    assert f"Its output is in {tmp_path}/failed/here" in failed["reason"]
    assert (tmp_path / "failed/here/stdout.txt").read_text().startswith("done")


@pytest.mark.parametrize("script", ["true", "echo starting >> log"])
def test_what_an_earlier_run_wrote_proves_nothing(measure, tmp_path, script):
    (tmp_path / "log").write_text("done rate=5\n")
    (failed,) = measure(shell(script, output="log", directory=str(tmp_path))).values()
    assert "Run 1 of app on here did not print 'done'" in failed["reason"]


def test_inputs_are_prepared_once_and_each_run_gets_a_copy(measure, tmp_path):
    prepare = ["sh", "-c", f"echo done rate=7 > input; echo once >> {tmp_path}/count"]
    table = shell("cat input; rm input", prepare=prepare, wall_time=False)
    for _job in range(2):
        assert {name: values(each) for name, each in measure(table).items()} == {"app.rate": [7, 7]}
    assert (tmp_path / "count").read_text() == "once\n"


def test_a_failed_preparation_is_not_taken_for_done(measure):
    table = shell("echo done rate=1", prepare=["sh", "-c", "echo no mesh >&2; exit 1"])
    for _job in range(2):
        assert "no mesh" in measure(table)["app"]["reason"]


def test_a_plain_command_has_the_work_of_the_first_release(measure):
    found = measure(Application(command=["echo", "{ranks}"], success=r"\{ranks\}"))
    assert (found["app"]["status"], found["app"]["work"]) == (
        "ok",
        {"version": 1, "command": ["echo", "{ranks}"]},
    )


def test_groups_are_whole_and_share_no_node():
    assert units("abcde", "node", 2) == [("a", "b"), ("c", "d")]
    assert units("ab", "node", 3) == [("a", "b")]


def site_with(tmp_path, text):
    (tmp_path / "site.toml").write_text(text)
    return load_site(tmp_path / "site.toml")


def test_a_site_changes_copies_or_replaces_a_shipped_application(tmp_path):
    site = site_with(
        tmp_path,
        """
        application.lammps.nodes = 2
        application.wide = { like = "lammps", nodes = 8 }
        application.gromacs = { command = ["mine"], success = "done" }
        sizes.wide.steps = 7
        """,
    )
    found = {name: (a.nodes, a.suite, list(a.metric)) for name, a in site.application.items()}
    assert found == {
        "lammps": (2, "hpc", ["timesteps"]),
        "wide": (8, "applications", ["timesteps"]),
        "gromacs": (1, "applications", []),
    }
    assert size(site, "smoke", "wide").sizes == {"atoms_per_rank": 500, "steps": 7}
    assert size(site, "smoke", "gromacs").sizes == {}


@pytest.mark.parametrize(
    ("key", "said"),
    [
        ("ranks_per_node = 0", 'line 4, application.a.ranks_per_node: .*or "all"'),
        ("wall_time = false", "line 4, application.a.wall_time: .*Add a metric"),
        ("metric.m = { pattern = 'x', unit = 's', better = 'lower' }", "has 0 groups"),
        ("metric.m = { pattern = '(x)', unit = 's' }", "metric.m.better: this key is missing"),
        ("metric.m = { pattern = '(x)', units = 's' }", "Did you mean unit"),
        ("environment = { 'A=B' = '1' }", "expected a name"),
        ("sizes.smoke = { n = 1 }", "each of smoke, quick, paper"),
        ("like = 'lamps'", "Did you mean lammps"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, key, said):
    with pytest.raises(InputError, match=said):
        site_with(tmp_path, f"[application.a]\ncommand = ['a']\nsuccess = 'b'\n{key}\n")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hpcc", "gromacs", "lammps", "hpcg", "mdtest"])
def test_a_shipped_application_gives_its_metrics(measure, name):
    site = load_site(None)
    table = site.applications[name]
    if not shutil.which(table.command[0]):
        pytest.skip(f"{table.command[0]} is not installed")
    found = measure(table, size(site, "smoke", name).sizes, runs=1)
    assert {key: each["reason"] for key, each in found.items()} == {
        f"app.{metric}": None for metric in table.metric
    }


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("lmp"), reason="lmp is not installed")
def test_lammps_with_wrong_physics_fails_its_proof(measure, tmp_path):
    text = (TOP / "checks/src/application/inputs/melt.lammps").read_text()
    (tmp_path / "melt.lammps").write_text(text.replace("* * 1.0 1.0", "* * 0.9 1.0"))
    table = load_site(None).applications["lammps"]
    command = [word.replace("{shipped}", str(tmp_path)) for word in table.command]
    wrong = table.model_copy(update={"command": tuple(command), "ranks_per_node": 1})
    (failed,) = measure(wrong, {"atoms_per_rank": 500, "steps": 10}).values()
    assert "for energy, which must be from -4.65 to -4.59" in failed["reason"]
