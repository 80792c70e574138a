import json
import os
from pathlib import Path

import pytest

from mitigauge.cli.main import main

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "states"
PAPER = ["baseline", "pti", "pti_retpoline"]


@pytest.fixture
def state(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("MITIGAUGE_SITE", raising=False)

    def run(text, *arguments):
        (tmp_path / "saved.txt").write_text(text)
        code = main(["state", "--from", str(tmp_path / "saved.txt"), *map(str, arguments)])
        return code, *capsys.readouterr()

    return run


def test_standard_input_to_json(mitigauge, nodes):
    text = nodes["pti_retpoline"].grep()
    done = mitigauge("state", "--from", "-", "--json", "--expect", "baseline", input=text)
    found = json.loads(done.stdout)
    assert (found["pti"], found["retpoline"], found["microcode"]) == (True, True, None)
    assert (done.returncode, found["expected"]["matches"]) == (1, False)
    assert "PTI is on, and should be off" in done.stderr


def test_with_no_site_the_microcode_is_unverified(state, nodes):
    code, out, said = state(nodes["baseline"].flat(), "--expect", "microcode")
    assert code == 0
    assert "matches configuration microcode, as far as it was verified" in out
    assert "microcode (unknown) is not verified" in said


def test_a_site_judges_the_microcode(state, nodes, tmp_path, monkeypatch):
    site = tmp_path / "site.toml"
    site.write_text('[[microcode]]\ncpu = "6-60-1"\nold = "0x2e"\nnew = "0x3c"\n')
    text = nodes["baseline"].grep() + nodes["baseline"].cpuinfo()
    assert state(text, "--expect", "baseline", "--site", site)[::2] == (0, "")
    monkeypatch.setitem(os.environ, "MITIGAUGE_SITE", str(site))
    code, _, said = state(text, "--expect", "microcode")
    assert code == 1
    assert "microcode is 0x2e, and should be 0x3c" in said


def test_a_weakened_boot_does_not_pass_for_production(state, nodes):
    assert state(nodes["default"].grep(), "--expect", "production")[0] == 0
    assert state(nodes["pti_retpoline"].grep(), "--expect", "production")[0] == 1
    assert state(nodes["pti_retpoline"].grep(), "--expect", "as_booted")[0] == 0


@pytest.mark.parametrize(
    ("feature", "code"), [("mg_without_mds_a", 1), ("mg_thp_b", 1), ("mg_production_a", 0)]
)
def test_another_configurations_boot_does_not_pass_for_production(state, nodes, feature, code):
    saved = json.dumps(nodes["default"].state(cmdline=f"root=/dev/sda1 mitigauge={feature}"))
    found, _, said = state(saved, "--expect", "production")
    assert (found, "mitigauge restore" in said) == (code, bool(code))


def test_neither_a_locked_line_nor_a_part_of_the_lines_passes_for_production(state, nodes):
    locked = {"meltdown": "Not affected", "gather_data_sampling": "Mitigation: Microcode (locked)"}
    assert state(nodes["baseline"].but(locked).grep(), "--expect", "production")[0] == 1
    code, _, said = state("meltdown:Not affected\nmds:Not affected\n", "--expect", "production")
    assert code == 1
    assert "There is no spectre_v2 line" in said


def test_the_table_says_what_it_cannot_tell_and_escapes_nothing(state):
    code, out, _ = state("spectre_v2:Mitigation: Retpolines; \x07\x9b2J\n")
    assert code == 0
    assert "PTI:       cannot tell\nretpoline: on\n" in out
    assert out.endswith("Retpolines; \\x07\\x9b2J\n")


@pytest.mark.parametrize(
    ("text", "arguments", "said"),
    [
        ("hello", ["--json"], "saved.txt: it holds no"),
        ("meltdown:Vulnerable", ["--expect", "basline"], "baseline"),
        ("meltdown:Vulnerable", ["--probe"], "Drop --from"),
        ("", ["--from", "/no/such/file"], "/no/such/file"),
    ],
)
def test_bad_input(state, text, arguments, said):
    code, out, error = state(text, *arguments)
    assert (code, out) == (2, "")
    assert said in error


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs a folder of states saved from real nodes")
class TestRealNodes:
    def test_readings(self, state):
        for name, wanted in json.loads((SAMPLES / "expected.json").read_text()).items():
            found = json.loads(state((SAMPLES / name).read_text(), "--json")[1])
            for key in ("pti", "retpoline", "microcode"):
                assert found[key] == wanted[key], (name, key)

    @pytest.mark.parametrize(
        ("guest", "matches"),
        [
            ("6.1-baseline", ["baseline"]),
            ("6.1-default", []),
            ("6.1-pti", ["pti"]),
            ("6.1-mitoff-ption", ["pti"]),
            ("6.12-mitoff-ption", ["baseline"]),
            ("6.12-pti_retpoline-ucode0x3c", ["pti_retpoline"]),
        ],
    )
    def test_guests(self, state, guest, matches):
        text = (SAMPLES / f"guest-{guest}.txt").read_text()
        assert [name for name in PAPER if state(text, "--expect", name)[0] == 0] == matches
