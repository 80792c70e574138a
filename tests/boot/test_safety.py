"""The guard, which keeps other users off a weakened boot."""

import pytest

from mitigauge.boot.helper import guard
from mitigauge.boot.helper.failure import BootError

WEAK = "mitigauge=mg_mainline_baseline_a"


def admitted(node, monkeypatch, line, user, uid):
    node.boot(line)
    for name, value in [("SLURM_JOB_USER", user), ("SLURM_JOB_UID", uid)]:
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)
    try:
        return guard.main(node.folder, []) == 0
    except (BootError, OSError):
        return False


@pytest.mark.parametrize(
    ("line", "user", "uid", "expected"),
    [
        ("ro", "bob", "1001", True),
        (WEAK, "ada", "1000", True),
        (WEAK, "root", "0", True),
        (WEAK, None, "1002", True),
        (WEAK, "bob", "1001", False),
        (WEAK, "ad", "100", False),
        (WEAK, None, None, False),
        ("mitigauge=mg_mainline_pti_retpoline_microcode_b", "bob", "1001", False),
        ("mitigauge=mg_production_microcode_a", "bob", "1001", True),
        ("mitigauge=mg_from_an_older_bundle", "bob", "1001", False),
    ],
)
def test_guard(node, monkeypatch, line, user, uid, expected):
    node.install(users=["ada", "1002"])
    assert admitted(node, monkeypatch, line, user, uid) == expected


def test_guard_without_its_file_closes_only_a_labelled_boot(node, monkeypatch):
    assert admitted(node, monkeypatch, "ro", "bob", "1001")
    assert not admitted(node, monkeypatch, "mitigauge=mg_production_a", "ada", "1000")
