import shutil

import pytest

from mitigauge.campaign.staging import copy_program
from mitigauge.node.job.scratch import file_system

from .here import measure_here
from .trial import declared

DD = shutil.which("dd")


def measure(scratch):
    program = copy_program(declared("dd_local"), scratch.parent)
    inputs = {"scratch": str(scratch)}
    return measure_here(program, "dd_local", {"bytes": 3000}, inputs=inputs, runs=2, warmups=1)


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "où ça").mkdir()
    return tmp_path / "où ça"


def test_each_run_writes_a_new_file_a_byte_at_a_time(scratch, impostor, tmp_path):
    impostor("dd", f'echo "$@" >>{tmp_path}/calls; exec {DD} "$@"')
    result = measure(scratch)
    calls = (tmp_path / "calls").read_text().splitlines()
    assert (result["status"], len(result["warmups"]), len(result["runs"])) == ("ok", 1, 2)
    assert len(set(calls)) == 3
    assert all(c.startswith("if=/dev/zero ") and c.endswith(" bs=1 count=3000") for c in calls)
    assert result["work"]["file_system"] == file_system(scratch)["type"]
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(("script", "size"), [(f'exec {DD} "$@" count=2999', 2999), ("true", 0)])
def test_a_short_file_fails(scratch, impostor, script, size):
    impostor("dd", script)
    result = measure(scratch)
    assert (result["status"], result["runs"]) == ("failed", [])
    assert f"dd wrote {size} of 3000 bytes" in result["reason"]


def test_a_full_disk_gives_dds_words(scratch, impostor):
    impostor("dd", f'exec {DD} "$@" of=/dev/full')
    assert "No space left on device" in measure(scratch)["reason"]
