"""The watchdog's wait, with the restore command caught before it starts."""

import errno
import io
from unittest import mock

import pytest

from mitigauge.switch.remote import watchdog


def watch(*dues):
    folder = mock.Mock(**{"due.side_effect": dues})
    with (
        mock.patch("sys.stdin", io.StringIO()),
        mock.patch("time.sleep"),
        mock.patch("os.execv", side_effect=SystemExit("restoring")),
        pytest.raises(SystemExit) as ending,
    ):
        watchdog.watch(folder, [])
    return str(ending.value)


def test_it_outlasts_a_file_server_that_is_away():
    assert watch(1e11, OSError(errno.ESTALE, "stale"), 1) == "restoring"


def test_it_gives_way_to_a_resumed_campaign_and_to_a_finished_restore():
    assert "resumed" in watch(1e11, 1e11 + 5)
    assert "restored" in watch(1e11, FileNotFoundError())
