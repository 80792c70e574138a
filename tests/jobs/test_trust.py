"""Root runs no code from a place that anyone but root and the caller of sudo can change."""

import os

import pytest

from mitigauge.errors import InputError
from mitigauge.jobs.trust import untrusted
from mitigauge.jobs.workspace import Workspace
from mitigauge.settings.site import load_site

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root's runs are checked")
NOBODY = 65534


@pytest.mark.parametrize(
    ("owner", "group", "mode", "caller", "told"),
    [
        (0, 0, 0o755, None, None),
        (0, 0, 0o1777, None, None),
        (0, 0, 0o775, None, None),
        (NOBODY, 0, 0o755, NOBODY, None),
        (NOBODY, 0, 0o755, None, "belongs to user 65534"),
        (NOBODY, 0, 0o1777, 1, "belongs to user 65534"),
        (0, 100, 0o775, NOBODY, "can be written by its group"),
        (0, 0, 0o777, None, "can be written by its group or by anyone"),
    ],
)
def test_a_folder_above(tmp_path, monkeypatch, owner, group, mode, caller, told):
    monkeypatch.setenv("SUDO_UID", str(caller or ""))
    (above := tmp_path / "above").mkdir()
    os.chown(above, owner, group)
    above.chmod(mode)
    flaw = untrusted(above / "not" / "yet")
    assert told in flaw if told else flaw is None


def test_no_job_is_staged_where_others_can_write(tmp_path):
    tmp_path.chmod(0o777)
    with pytest.raises(InputError, match="Root would run jobs from"):
        Workspace(load_site("txgreen"), tmp_path / "work").install()
    assert list(tmp_path.iterdir()) == []
