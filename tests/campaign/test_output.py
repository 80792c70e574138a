"""An --output replaces only files that mitigauge wrote."""

import pytest


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        ("out/summary.md", "run --benchmark dd_local --protocol smoke --output out"),
        ("out/report.html", "report runs.csv --output out"),
        ("out/verdicts.png", "report runs.csv --output out"),
        ("out/notes.json", "profile --output out/notes.json -- true"),
        ("out/initrd.img", "microcode update.bin --output out/initrd.img"),
        ("out/boots.json", "site bundle --site site.toml --output out"),
    ],
)
def test_an_output_replaces_no_file_of_the_user_s(mitigauge, intel_update, tmp_path, theirs, words):
    (tmp_path / "runs.csv").write_text("configuration,benchmark,seconds\nbefore,b,1\nafter,b,2\n")
    (tmp_path / "update.bin").write_bytes(intel_update())
    (tmp_path / "site.toml").write_text('[slurm]\nnodes = "n1"\n[boot]\nmethod = "grub"\n')
    (tmp_path / "out").mkdir()
    (tmp_path / theirs).write_text("A week's work\n")
    done = mitigauge(*words.split(), cwd=tmp_path)
    assert (done.returncode, (tmp_path / theirs).read_text()) == (2, "A week's work\n")
    assert f"{theirs} exists, and mitigauge did not write it" in done.stderr
