"""What release 6c2c8d8 offered to programs still works. Additions pass; removals fail.

6c2c8d8.json holds that release's flags and JSON keys, and is never edited. The keys of
`site check --json` and of a running lab need a cluster, so tests/lab has them.
"""

import argparse
import json
import os
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from mitigauge.cli.main import _parser, main
from mitigauge.node.boot import feature, request

HERE = Path(__file__).parent
TOP = HERE.parents[1]
CAMPAIGN = TOP / "tests/format-1/campaign"
RELEASED = json.loads((HERE / "6c2c8d8.json").read_text())

STATE = """\
/sys/devices/system/cpu/vulnerabilities/meltdown:Mitigation: PTI
/sys/devices/system/cpu/vulnerabilities/spectre_v2:Mitigation: Retpolines
"""
SITE = """
name = "mine"
[slurm]
nodes = "n[1-2]"
reservation = "window"
[boot]
method = "command"
command = ["/usr/bin/tee", "{sent}"]
[[microcode]]
cpu = "6-63-2"
old = "0x2e"
new = "0x3c"
[application.mine]
command = ["true"]
success = "done"
"""
CHECK = """
import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.builtins import sanity_function
from mitigauge.harness import Measured

class Theirs(rfm.RunOnlyRegressionTest):
    valid_systems = ["elsewhere"]
    valid_prog_environs = ["gnu"]
    executable = "echo"
    executable_opts = ["finished"]

    @sanity_function
    def finished(self):
        return sn.assert_found("finished", self.stdout)

@rfm.simple_test
class joined(Theirs, Measured):
    pass
"""
#: Each is run in the folder that `inputs` fills.
JSON_COMMANDS = {
    "compare": "compare campaign --json",
    "compare with problems": "compare damaged --json",
    "compare with attribution": "compare attribution --json",
    "report": "report campaign --output page --json",
    "state": "state --expect production --json",
    "state from text": "state --from state.txt --expect pti --json",
    "state with probes": "state --probe --json",
    "list": "list --json",
    "microcode": "microcode amd.bin --output early.img --json",
    "profile": "profile --count none --json -- true",
    "predict": "predict profile.json micro.csv --json",
    "lab status": "lab status --json",
}


def command_lines(parser, words):
    """For each command: its flags with their choices, what it requires, and its positionals."""
    found = {"flags": {}, "required": [], "positionals": []}
    lines = {" ".join(words): found}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, below in action.choices.items():
                if words == ["mitigauge"]:
                    below = _parser(name)._subparsers._group_actions[0].choices[name]
                lines |= command_lines(below, [*words, name])
        elif action.option_strings:
            takes = "nothing" if action.nargs == 0 else list(action.choices or ()) or "a value"
            found["flags"] |= dict.fromkeys(action.option_strings, takes)
            found["required"] += action.option_strings * action.required
        else:
            found["positionals"].append({"count": action.nargs, "choices": action.choices})
    return json.loads(json.dumps(lines, default=list))


def keys(value, path=""):
    """Every key's path. What `vulnerabilities` holds depends on the machine."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path + "[]")}
    if not isinstance(value, dict) or path.endswith(".vulnerabilities"):
        return set()
    below = {f"{path}.{name}": item for name, item in value.items()}
    return set(below).union(*(keys(item, at) for at, item in below.items()))


def write_attribution(folder):
    """The stored campaign, with its three configurations playing an attribution's parts."""
    roles = {"baseline": "all_off", "pti": "production", "microcode": "without_pti"}
    for path in shutil.copytree(CAMPAIGN, folder).glob("records/*.json"):
        record = json.loads(path.read_text())
        path.write_text(json.dumps(record | {"configuration": roles[record["configuration"]]}))
    part = {"title": "PTI", "arguments": ["pti=off"], "mitigations": ["meltdown"], "cves": []}
    findings = {
        "production": {},
        "total": part | {"configuration": "all_off"},
        "parts": [part | {"configuration": "without_pti"}],
        "notes": [{"kind": "locked", "mitigations": ["mds"], "text": "Locked."}],
    }
    text = (folder / "campaign.json").read_text()
    for name, role in roles.items():
        for before in '"name":', '"label":', '"boots":', '"configuration":', "[", ",":
            text = text.replace(f'{before}"{name}"', f'{before}"{role}"')
    plan = json.loads(text) | {"baseline": "all_off", "attribute": True, "findings": findings}
    (folder / "campaign.json").write_text(json.dumps(plan))


def write_made_up_times(path, factor, boots=4):
    work = {"syscall": '"{""calls"": 1000}"', "cpu_integer": "{}"}
    rows = [
        f"{side},{name},{side}{boot},{times * (1 + boot / 1000)},{work[name]}\n"
        for side, times in (("baseline", 1e-4), ("pti", 1e-4 * factor))
        for name in work
        for boot in range(boots)
    ]
    path.write_text("configuration,benchmark,boot,seconds,work\n" + "".join(rows))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    shutil.copytree(CAMPAIGN, folder / "campaign")
    (shutil.copytree(CAMPAIGN, folder / "damaged") / "records/cut.json").write_text("{")
    write_attribution(folder / "attribution")
    write_made_up_times(folder / "micro.csv", 2)
    write_made_up_times(folder / "same.csv", 1.0001)
    write_made_up_times(folder / "once.csv", 1.01, boots=1)
    (folder / "state.txt").write_text(STATE)
    (folder / "site.toml").write_text(SITE.format(sent=folder / "sent.json"))
    (folder / "joined.py").write_text(CHECK)
    shutil.copy(HERE / "profile.json", folder)
    table = struct.pack("<III8xH2x16x", 0, 32, 0x830F10, 0x8310)
    patch = struct.pack("<IIII16xH102x", 1, 128, 0x12182023, 0x830107C, 0x8310)
    (folder / "amd.bin").write_bytes(b"DMA\0" + table + patch)
    return folder


@pytest.fixture
def run(inputs, monkeypatch, capfd):
    """In this process, to be quick. Gives the exit code and the standard output."""
    monkeypatch.chdir(inputs)
    monkeypatch.setenv("MITIGAUGE_LAB", "/tmp/mitigauge-no-such-lab")

    def run(line):
        # `profile` blocks signals, and every later test's programs would inherit that.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        try:
            code = main(line.split())
        except SystemExit as stop:
            code = stop.code
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        return code, capfd.readouterr().out

    return run


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_takes_what_it_took(command):
    then, now = RELEASED["commands"][command], command_lines(_parser(None), ["mitigauge"])[command]
    for flag, took in then["flags"].items():
        takes = now["flags"][flag]
        if isinstance(took, list):
            assert takes == "a value" or set(took) <= set(takes), flag
        else:
            assert takes == took, flag
    assert set(now["required"]) <= set(then["required"])
    assert len(now["positionals"]) >= len(then["positionals"])
    for took, takes in zip(then["positionals"], now["positionals"], strict=False):
        assert takes["count"] == took["count"]
        assert not takes["choices"] or set(took["choices"]) <= set(takes["choices"])
    assert all(new["count"] in ("?", "*") for new in now["positionals"][len(then["positionals"]) :])


@pytest.mark.parametrize("name", JSON_COMMANDS)
def test_json_keeps_its_keys(run, name):
    assert set(RELEASED["json"][name]) - keys(json.loads(run(JSON_COMMANDS[name])[1])) == set()


def test_export_keeps_its_columns_in_order(run):
    columns = run("export campaign")[1].splitlines()[0].split(",")
    assert columns[: len(RELEASED["export"])] == RELEASED["export"]


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("--version", 0),
        ("", 2),
        ("compare --no-such-flag", 2),
        ("compare same.csv", 0),
        ("compare campaign", 1),
        ("compare missing.csv", 2),
        ("compare once.csv", 3),
        ("report micro.csv --output slower", 0),
        ("export campaign", 0),
        ("predict profile.json micro.csv", 3),
        ("state --from state.txt", 0),
        ("state --from state.txt --expect baseline", 1),
        ("state --from site.toml", 2),
        ("profile --count none -- false", 1),
        ("lab status", 1),
        ("run --site site.toml --dry-run", 0),
        ("run --site missing.toml --dry-run", 2),
    ],
)
def test_exit_codes(run, line, code):
    assert run(line)[0] == code


@pytest.mark.parametrize("line", ["list", "run --dry-run --benchmark mine"])
def test_the_site_variable_stands_for_the_flag(run, monkeypatch, line):
    monkeypatch.setenv("MITIGAUGE_SITE", "site.toml")
    code, output = run(line)
    assert code == 0
    assert "mine" in output


def test_the_lab_variable_names_the_folder(run):
    assert json.loads(run("lab status --json")[1])["folder"] == os.environ["MITIGAUGE_LAB"]


@pytest.mark.parametrize("name", ["OFFLINE", "CONFIGURATIONS"])
def test_a_variable_that_acts_only_on_a_cluster_or_a_network_is_still_read(name):
    sources = [*TOP.glob("src/**/*.py"), *TOP.glob("checks/**/*.py")]
    assert any(f'"MITIGAUGE_{name}"' in path.read_text() for path in sources)


def bare_reframe(inputs, checks, **variables):
    """Gives the campaign's plan and its records."""
    variables = {"PROTOCOL": "smoke"} | variables
    environment = os.environ | {f"MITIGAUGE_{key}": value for key, value in variables.items()}
    settings = TOP / "reframe_settings.py"
    command = [Path(sys.executable).with_name("reframe"), "-C", settings, "-c", checks, "-r"]
    done = subprocess.run(command, cwd=inputs, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    folder = inputs / variables["OUTPUT"]
    records = [json.loads(path.read_text()) for path in folder.glob("records/*.json")]
    return json.loads((folder / "campaign.json").read_text()), records


def test_variables_steer_the_bare_command(inputs):
    plan, records = bare_reframe(inputs, TOP / "checks", OUTPUT="bare", BENCHMARKS="dd_local")
    assert plan["protocol"] == "smoke"
    assert [(record["check"], record["status"]) for record in records] == [("dd_local", "ok")]


def test_a_check_joins_through_measured(inputs):
    _, (record,) = bare_reframe(inputs, inputs / "joined.py", OUTPUT="joined")
    runs = {each["benchmark"]: each["runs"] for each in record["measurements"]}
    assert record["status"] == "ok"
    assert [run["seconds"] > 0 for run in runs["joined"]] == [True] * 3


def test_the_boot_command_gets_the_same_json(run, inputs, monkeypatch):
    monkeypatch.setattr(request, "NOTE", str(inputs / "armed"))
    assert run("site bundle --site site.toml --output bundle")[0] == 0
    feature.main(str(inputs / "bundle"), ["mg_mainline_pti_a"])
    sent = json.loads((inputs / "sent.json").read_text())
    assert {"pti=on", "mitigauge=mg_mainline_pti_a"} <= set(sent.pop("arguments"))
    released = {
        "node": os.uname().nodename.split(".")[0],
        "feature": "mg_mainline_pti_a",
        "configuration": "pti",
        "normal": False,
        "kernel": "mainline",
        "image": None,
        "initrd": None,
        "microcode_image": None,
    }
    assert released.items() <= sent.items()


def test_a_check_keeps_a_name_that_a_shipped_application_has_too(run, inputs):
    (inputs / "mine.py").write_text((inputs / "joined.py").read_text().replace("joined", "hpcg"))
    assert run("run --protocol smoke --check mine.py --output mine")[0] == 0
    (record,) = (json.loads(path.read_text()) for path in inputs.glob("mine/records/*.json"))
    assert (record["check"], record["status"]) == ("hpcg", "ok")
