"""The demo's last screen, on synthetic timings."""

import numpy as np

from mitigauge.lab.demo import print_ending

FACTORS = {
    "baseline": 1,
    "microcode": 1,
    "pti": 4,
    "pti_retpoline": 5,
    "pti_retpoline_microcode": 5,
}


def test_one_round_ends_on_one_screen_with_a_verdict(tmp_path, capsys, monkeypatch):
    dice = np.random.default_rng(1)
    rows = (
        f"{name},{benchmark},{node},{name},1,yes,{factor * dice.lognormal(0, 0.1)}\n"
        for name, factor in FACTORS.items()
        for benchmark in ("netcat", "netcat_ubf", "dd_local", "blur", "mnist")
        for node in ("n1", "n2")
    )
    (tmp_path / "d").write_text(
        "configuration,benchmark,node,boot,round,emulated,seconds\n" + "".join(rows)
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    print_ending((tmp_path / "d").relative_to(tmp_path))
    screen = capsys.readouterr().out
    assert screen.count("\n") <= 17, screen
    assert screen.count(" slower\n") == 5
    for words in ("(emulated", "costs of QEMU", "second boots", "mitigauge site init"):
        assert words in " ".join(screen.split())
