import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from mitigauge.paths import DATA

from .here import measure_here

SOURCE = DATA / "checks/src/netcat"
PROGRAMS = {"openbsd": "nc.openbsd", "ncat": "ncat", "traditional": "nc.traditional"}


def measure(folder=SOURCE, flavour="auto", runs=2, connections=12):
    sizes = {"connections": connections, "flavour": flavour}
    return measure_here(folder / "netcat_runs.py", "netcat", sizes, runs=runs)


def marked_processes(mark):
    """The names of the processes that were started with this variable."""
    names = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"NETCAT_TEST={mark}\0".encode() in (process / "environ").read_bytes():
                names.append((process / "comm").read_text().strip())
        except OSError:
            continue
    return names


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("flavour", PROGRAMS)
def test_each_flavour_delivers_every_byte_and_leaves_no_listener(flavour, monkeypatch, tmp_path):
    monkeypatch.setenv("NETCAT_TEST", str(tmp_path))
    result = measure(flavour=flavour, connections=4)
    assert (result["status"], result["reason"], len(result["runs"])) == ("ok", None, 2)
    assert result["work"] == {
        "connections": 4,
        "flavour": flavour,
        "loopback": True,
        "firewall": "none",
        "version": 1,
    }
    assert any("loopback" in warning for warning in result["warnings"])
    wait_for(lambda: not marked_processes(tmp_path))


@pytest.mark.parametrize("flavour", PROGRAMS)
def test_a_flavour_is_known_under_the_name_nc(flavour, monkeypatch, tmp_path):
    (tmp_path / "nc").symlink_to(shutil.which(PROGRAMS[flavour]))
    (tmp_path / "sh").symlink_to(shutil.which("sh"))
    monkeypatch.setenv("PATH", str(tmp_path))
    result = measure(runs=1, connections=2)
    assert (result["status"], result["work"]["flavour"]) == ("ok", flavour)


def test_a_lost_connection_fails(altered):
    result = measure(altered("netcat/connect.sh", "made=0", "made=1"))
    assert (result["status"], result["runs"]) == ("failed", [])
    assert "received 11 bytes from 12" in result["reason"]


def test_a_connection_too_many_fails(altered):
    result = measure(altered("netcat/connect.sh", "made=0", "made=-1"))
    assert "received 13 bytes from 12" in result["reason"]


def test_a_listener_that_cannot_start_gives_its_own_words(impostor):
    real = shutil.which("nc.openbsd")
    impostor("nc.openbsd", f'case "$*" in *-l*) echo no luck >&2; exit 1;; esac; exec {real} "$@"')
    assert measure()["reason"] == f"netcat does not listen on {socket.gethostname()}: no luck"


def test_no_netcat_names_the_packages(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "Install netcat-openbsd, ncat or netcat-traditional" in measure()["reason"]


def test_an_unknown_flavour_lists_the_known():
    assert "one of: auto, openbsd, traditional, ncat" in measure(flavour="gnu")["reason"]


def test_the_listener_ends_when_the_job_is_killed(tmp_path):
    code = (
        "import sys; from here import measure_here;"
        "measure_here(sys.argv[1], 'netcat', {'connections': 5, 'flavour': 'auto'}, runs=10**6)"
    )
    job = subprocess.Popen(
        [sys.executable, "-c", code, SOURCE / "netcat_runs.py"],
        env=os.environ | {"NETCAT_TEST": str(tmp_path), "TMPDIR": str(tmp_path)},
        cwd=Path(__file__).parent,
    )
    try:
        wait_for(lambda: marked_processes(tmp_path).count("nc.openbsd") >= 2)
    finally:
        job.kill()
        job.wait()
    wait_for(lambda: not marked_processes(tmp_path))


def test_too_many_connections_are_refused():
    assert "Give 1 to 10000" in measure(connections=10_001)["reason"]
