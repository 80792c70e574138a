import json
import platform

import pytest

from mitigauge.cli.main import main
from mitigauge.node import probe
from mitigauge.node.probe import Observation
from mitigauge.node.state import read_state

SOFTWARE, TASK_CLOCK, NO_SUCH_EVENT = 1, 1, 9999


def dump(mib):
    start = 0xFFFF888000000000
    end = start + mib * 2**20
    return (
        "---[ User Space ]---\n"
        "0x0000000000400000-0x0000000040400000           1G USR ro         x  pte\n"
        "---[ Low Kernel Mapping ]---\n"
        f"{start:#x}-{end:#x}        {mib}M     RW     PSE     NX pmd\n"
        f"{end:#x}-0xffffc90000000000       66045G                    pgd\n"
        "---[ High Kernel Mapping ]---\n"
        "0xffffffff81000000-0xffffffff83000000          32M     ro     PSE GLB x  pmd\n"
    )


@pytest.mark.parametrize(
    ("kernel", "user", "seen"),
    [(512, 0, True), (512, 512, False), (512, None, False), (512, 100, None), (0, 0, None)],
)
def test_page_tables(tmp_path, kernel, user, seen):
    (tmp_path / "page_tables").mkdir()
    for name, mib in [("current_kernel", kernel), ("current_user", user)]:
        if mib is not None:
            (tmp_path / "page_tables" / name).write_text(dump(mib))
    assert probe.observe_page_tables(str(tmp_path)).seen is seen


def test_page_tables_say_why_they_are_unavailable(tmp_path):
    assert "not mounted" in probe.observe_page_tables(str(tmp_path)).reason
    (tmp_path / "tracing").mkdir()
    assert "PTDUMP_DEBUGFS" in probe.observe_page_tables(str(tmp_path)).reason


@pytest.mark.parametrize(
    ("kernel", "user", "returns", "seen"),
    [
        (0.001, 40, None, True),
        (3, 40, None, False),
        (3, 40, 25, False),
        (0.5, 40, None, None),
        (0, 0, None, None),
        (25, 40, 25, None),
    ],
)
def test_counts_of_branches(kernel, user, returns, seen):
    assert probe.weigh(kernel, user, returns).seen is seen


def test_only_known_cpus_are_counted():
    assert probe.events_for("GenuineIntel", "6-63-2").indirect == (0xA088, 0x8488)
    assert probe.events_for("GenuineIntel", "6-85-7") is None
    assert probe.events_for(None, None) is None


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the counters are x86's")
def test_counting_with_an_event_that_needs_no_hardware():
    try:
        nanoseconds = probe.count_per_read(SOFTWARE, TASK_CLOCK, in_kernel=False)
    except OSError as error:
        pytest.skip(f"perf_event_open is not allowed here: {error}")
    assert nanoseconds > 0
    with pytest.raises(FileNotFoundError):
        probe.count_per_read(SOFTWARE, NO_SUCH_EVENT, in_kernel=False)


@pytest.mark.parametrize(
    ("seen", "said", "result"),
    [
        (True, True, "agrees"),
        (False, False, "agrees"),
        (False, True, "disagrees"),
        (None, None, "unavailable"),
        (True, None, "unavailable"),
    ],
)
def test_evidence_against_the_kernels_word(seen, said, result):
    assert Observation(seen, "Why.").against(said).result == result


def test_on_this_machine(mitigauge):
    done = mitigauge("state", "--probe", "--json")
    assert done.returncode == 0
    for found in json.loads(done.stdout)["probes"].values():
        assert found["result"] in ("agrees", "unavailable")
        assert found["reason"]


@pytest.mark.skipif(read_state()["pti"] is None, reason="this kernel does not tell about PTI")
def test_a_disagreement_is_a_wrong_state(monkeypatch, capsys):
    monkeypatch.setattr(
        probe, "observe_page_tables", lambda: Observation(not read_state()["pti"], "X.")
    )
    assert main(["state", "--probe"]) == 1
    assert "the probe disagrees" in capsys.readouterr().err
