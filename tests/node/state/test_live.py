"""The live reader, on this machine and on a /proc and /sys made of plain files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mitigauge.node.state import read_state
from mitigauge.node.state.verify import verify

CPU = "sys/devices/system/cpu/"
CLOCKS = "sys/devices/system/clocksource/clocksource0/available_clocksource"


@pytest.fixture
def read(tmp_path, nodes):
    def with_files(files):
        node = nodes["pti_retpoline"]
        lines = {f"{CPU}vulnerabilities/{name}": text for name, text in node.lines.items()}
        for name, text in ({"proc/cpuinfo": node.cpuinfo()} | lines | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        return read_state(str(tmp_path))

    return with_files


def test_a_whole_node(read):
    state = read(
        {
            "sys/class/dmi/id/bios_version": "2.7.1",
            CPU + "smt/active": "1",
            CPU + "intel_pstate/no_turbo": "1",
            CPU + "cpu0/cpufreq/scaling_max_freq": "3000000",
            "sys/devices/system/node/node0/cpulist": "0",
            "sys/devices/system/node/node1/cpulist": "1",
            "sys/devices/system/node/online": "0-1",
            "sys/kernel/mm/transparent_hugepage/enabled": "always [madvise] never",
        }
    )
    assert (state["pti"], state["retpoline"], state["microcode"]) == (True, True, "0x2e")
    assert (state["cpu"]["signature"], state["cpu"]["count"]) == ("6-60-1", 2)
    assert state["bios"] == {"vendor": None, "version": "2.7.1", "date": None}
    assert {key: value for key, value in state["settings"].items() if value is not None} == {
        "smt": True,
        "turbo": False,
        "max_khz": 3000000,
        "numa_nodes": 2,
        "transparent_hugepages": "madvise",
    }
    assert (state["virtual"], state["emulated"]) == (False, False)


def test_the_last_of_many_cpus_on_another_revision(read, nodes):
    state = read({"proc/cpuinfo": nodes["baseline"].cpuinfo(["0x3c"] * 255 + ["0x002E"])})
    assert (state["microcode"], state["microcodes"]) == (None, ["0x2e", "0x3c"])
    assert "have 0x2e, 0x3c" in verify(state, {}).faults[0]


def test_a_line_that_cannot_be_read_does_not_pass_as_off(read):
    state = read({CPU + "vulnerabilities/tsa/a_folder_cannot_be_read": ""})
    assert "tsa says: Unknown: not readable" in verify(state, {"others_off": True}).faults[0]


@pytest.mark.parametrize(
    ("product", "clocks", "emulated"),
    [
        ("mitigauge lab (emulated)", "tsc", True),
        ("mitigauge lab (kvm)", "tsc", False),
        ("Standard PC", "tsc hpet", True),
        ("Standard PC", "kvm-clock tsc", False),
    ],
)
def test_guests(read, product, clocks, emulated):
    dmi = {"sys/class/dmi/id/product_name": product, "sys/class/dmi/id/sys_vendor": "QEMU"}
    state = read(dmi | {CLOCKS: clocks})
    assert (state["virtual"], state["emulated"]) == (True, emulated)


def test_this_machine(mitigauge):
    state = json.loads(mitigauge("state", "--json").stdout)
    assert state == read_state()
    assert (state["kernel"], state["hostname"]) == (os.uname().release, os.uname().nodename)
    files = Path("/", CPU).glob("vulnerabilities/*")
    assert set(state["vulnerabilities"]) == {file.name for file in files}


def test_reading_this_node_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "mitigauge", "state"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "mitigauge.node.state" in imports
    for heavy in ("pydantic", "mitigauge.settings", "mitigauge.audit", "ctypes", "rich"):
        assert heavy not in imports
