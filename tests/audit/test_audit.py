"""Fleets of stand-in nodes. A stand-in for ssh runs the real command on each node's own files."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from mitigauge.audit.command import BEGIN, END, ON_NODE
from mitigauge.audit.groups import audit, facts_of, model_of
from mitigauge.audit.saved import read_fleet
from mitigauge.node.state import read_state

LINES = "sys/devices/system/cpu/vulnerabilities/"
CPU = "cpu family\t: 6\nmodel\t\t: {}\nmodel name\t: Xeon\nstepping\t: 7\nmicrocode\t: {}\n"
FILES = {
    "proc/sys/kernel/osrelease": "6.1.0-9-amd64",
    "proc/cmdline": "ro quiet",
    "proc/cpuinfo": CPU.format(85, "0x3c"),
    "sys/class/dmi/id/bios_version": "2.19.1",
    LINES + "meltdown": "Mitigation: PTI",
    LINES + "spectre_v1": "Mitigation: usercopy/swapgs barriers and __user pointer sanitization",
    LINES + "spectre_v2": "Mitigation: Retpolines, IBPB: conditional",
}
ODD = {
    "n04": {"proc/cpuinfo": CPU.format(85, "0x2e"), "sys/class/dmi/id/bios_version": "2.18.0"},
    "n05": {LINES + "meltdown": "Vulnerable", "proc/cmdline": "ro pti=off"},
    "n06": {"proc/cpuinfo": CPU.format(106, "0xd0")},
    "n02": {"proc/cmdline": "ro quiet ip=10.0.0.2"},
}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """n01 to n06 answer, n07 refuses the login, and n08 to n19 hang."""
    folder = tmp_path_factory.mktemp("fleet")
    for node in (f"n0{number}" for number in range(1, 7)):
        for name, text in (FILES | ODD.get(node, {})).items():
            (folder / node / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / node / name).write_text(text + "\n")
    (folder / "ssh").symlink_to(Path(__file__).with_name("ssh.sh"))
    (folder / "clush.conf").write_text(f"[Main]\nssh_path: {folder}/ssh\n")
    path = f"{folder}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    return os.environ | {"FLEET": str(folder), "PATH": path, "CLUSTERSHELL_CFGDIR": str(folder)}


def summary(done):
    found = json.loads(done.stdout)
    groups = {g["nodes"]: [each["what"] for each in g["differences"]] for g in found["groups"]}
    return done.returncode, groups, found["unread"]


GROUPS = {"n[01-03]": [], "n04": ["microcode", "BIOS"], "n05": ["PTI", "meltdown"], "n06": []}


def test_through_ssh_nodes_that_hang_wait_at_the_same_time(mitigauge, fleet):
    done = mitigauge(
        "audit", "--via", "ssh", "--nodes", "n[01-19]", "--timeout", 4, "--json", env=fleet
    )
    assert summary(done) == (1, GROUPS, "n[07-19]")
    hung, refused = json.loads(done.stdout)["unread_reasons"]
    assert hung["reason"] == "clush: command timeout." and "no active jobs" in refused["reason"]
    # Each noted whether the first to hang was still waiting when it was asked.
    assert Path(fleet["FLEET"], "waiting").read_text().split() == ["together"] * 12


@pytest.mark.parametrize("flags", ["clush -b", "clush", "clush -L"])
def test_the_printed_command_makes_a_file_that_is_read(mitigauge, fleet, tmp_path, flags):
    command = mitigauge("audit", "--print-command", "--nodes", "n[01-07]").stdout
    subprocess.run(
        command.replace("clush -b", flags),
        shell=True,
        env=fleet,
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
    )
    done = mitigauge("audit", "--from", tmp_path / "fleet.txt", "--nodes", "n[01-08]", "--json")
    assert summary(done) == (1, GROUPS, "n[07-08]")
    assert json.loads(done.stdout)["groups"][0]["state"]["cmdline"] is None


def test_the_command_shows_what_the_live_reader_does():
    said = subprocess.run(["sh", "-c", ON_NODE], capture_output=True, text=True).stdout
    state, live = read_fleet(prefixed(here=said)).states["here"], read_state()
    assert (facts_of(state), model_of(state)) == (facts_of(live), model_of(live))
    assert (state["cmdline"], state["flags"]) == (live["cmdline"], live["flags"])


def printed(changes=()):
    files = FILES | dict(changes)
    lines = [f"/{name}:{text}" for name, text in files.items() if text and "cpuinfo" not in name]
    return "\n".join([BEGIN, *lines, files["proc/cpuinfo"] + END])


def prefixed(**texts):
    """As pdsh prints: the nodes' lines are mixed."""
    lines = [(at, f"{n}: {line}\n") for n in texts for at, line in enumerate(texts[n].split("\n"))]
    return "".join(line for _, line in sorted(lines))


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ("pdsh@login: n3: ssh exited with exit code 255\n", "exit code 255"),
        ("n3: This account is currently not available.\n", "not available"),
        (prefixed(n3=printed().replace(END, "")), "cut short"),
        (prefixed(n3=printed()) * 2, "more than once"),
        (prefixed(n3=printed({LINES + "mds": "Garbled"})), "its mds line"),
    ],
)
def test_a_node_that_is_not_read_whole_is_named(more, reason):
    found = audit(read_fleet(prefixed(n1=printed(), n2=printed()) + more), None, [])
    assert ([g.nodes for g in found.groups], found.unread, found.exit_code) == (["n[1-2]"], "n3", 1)
    assert reason in found.unread_reasons[0].reason


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({LINES + "spectre_v2": FILES[LINES + "spectre_v2"] + " - vulnerable module loaded"}, 0),
        ({"proc/cpuinfo": CPU.format(106, "0xd0"), "proc/sys/kernel/osrelease": "6.12.1"}, 0),
        ({"proc/sys/kernel/osrelease": "6.1.0-8-amd64"}, 1),
        ({LINES + "mds": "Not affected"}, 1),
        ({name: "" for name in FILES if name.startswith(LINES)}, 1),
        ({"proc/cpuinfo": "microcode : 0x2e\n"}, 1),
        ({"proc/cpuinfo": CPU.format(106, "0xd0") + "microcode : 0xd1\n"}, 1),
    ],
)
def test_only_nodes_of_one_cpu_model_must_be_alike(changes, code):
    text = prefixed(n1=printed(), n2=printed(), n3=printed(changes))
    assert audit(read_fleet(text), None, []).exit_code == code


def test_a_pasted_file_is_read_alike():
    text = "".join(
        f"{'-' * 15}\n{nodes}\n{'-' * 15}\n{printed()}\n" for nodes in ("n[1-2] (2)", "n3")
    )
    pasted = text.replace("\n", "  \r\n").replace(" (", "\xa0(")
    assert [group.nodes for group in audit(read_fleet(pasted), None, []).groups] == ["n[1-3]"]


def test_each_node_may_print_its_own_state_as_json():
    own = {
        n: json.dumps(read_state() | {"hostname": n, "boot_id": n}, indent=2) for n in ("a", "b")
    }
    (group,) = audit(read_fleet(prefixed(**own)), None, []).groups
    assert (group.nodes, group.state) == ("a,b", read_state() | {"hostname": None, "boot_id": None})


def test_a_fleet_that_is_alike_can_still_lack_the_update(mitigauge, tmp_path):
    site = tmp_path / "site.toml"
    site.write_text(
        '[boot]\nmicrocode_image = "/boot/u.img"\n'
        '[[microcode]]\ncpu = "6-85-7"\nold = "0x3c"\nnew = "0x3d"'
    )
    text = prefixed(n1=printed(), n2=printed())
    assert mitigauge("audit", "--from", "-", input=text).returncode == 0
    options = ["--from", "-", "--site", site, "--expect", "production_microcode"]
    done = mitigauge("audit", *options, input=text)
    assert done.returncode == 1 and "0x3d" in done.stdout and "With faults: 2." in done.stdout
    done = mitigauge("audit", *options, input=text.replace("0x3c", "0x3d"))
    assert done.returncode == 0, done.stdout
    tried = printed({"proc/cmdline": "ro mitigauge=mg_production_microcode_a"})
    done = mitigauge("audit", *options, input=prefixed(n1=tried).replace("0x3c", "0x3d"))
    assert done.returncode == 1 and "in a test boot" in done.stdout


@pytest.mark.parametrize("text", ["", printed(), "a: b\n"])
def test_text_without_nodes_gets_the_command(mitigauge, text):
    done = mitigauge("audit", "--from", "-", input=text)
    assert done.returncode == 2 and shlex.quote(ON_NODE) in done.stderr


def test_a_node_that_was_left_in_a_test_boot_is_a_fault():
    left = printed({"proc/cmdline": "ro transparent_hugepage=never mitigauge=mg_thp_a"})
    found = audit(read_fleet(prefixed(n1=printed(), n2=printed(), n3=left)), None, [])
    assert found.exit_code == 1
    assert [group.nodes for group in found.groups if "test boot" in str(group.faults)] == ["n3"]


def test_models_of_one_signature_with_different_microcode_get_a_note():
    other = printed({"proc/cpuinfo": CPU.format(85, "0x2e").replace("Xeon", "Xeon Gold")})
    (note,) = audit(read_fleet(prefixed(n1=printed(), n2=other)), None, []).notes
    assert "6-85-7 have different microcode: 0x3c on Xeon; 0x2e on Xeon Gold" in note
