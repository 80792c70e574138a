"""An application's arguments and variables stay with their owner."""

import json
import shutil
import stat
from pathlib import Path

import pytest

from mitigauge.node.private import named, sealed
from mitigauge.store.sources import load

SITE = """
[application.app]
command = ["sh", "-c", "echo done", "--password=MADEUP_1", "-pMADEUP_2", "MADEUP_3"]
success = "done"
runs = 2
environment = { LICENCE_TOKEN = "MADEUP_4" }

[application.refused]
prepare = ["sh", "-c", 'echo "$0"', "MADEUP_5"]
command = ["sh", "-c", 'echo "Bad token $TOKEN for $0" >&2; exit 1', "--user=MADEUP_6", "exited"]
success = "done"
environment = { TOKEN = "MADEUP_7" }
"""
#: As the first release recorded `app`.
OLD_WORK = {
    "version": 1,
    "command": ["sh", "-c", "echo done", "--password=MADEUP_1", "-pMADEUP_2", "MADEUP_3"],
    "environment": {"LICENCE_TOKEN": "MADEUP_4"},
}


@pytest.fixture(scope="module")
def campaign(tmp_path_factory, mitigauge):
    folder = tmp_path_factory.mktemp("private")
    (folder / "site.toml").touch(0o600)
    (folder / "site.toml").write_text(SITE)
    words = "run --site site.toml --protocol smoke --benchmark applications --output out"
    done = mitigauge(*words.split(), cwd=folder, umask=0o022)
    assert done.returncode == 1
    assert "MADEUP" not in done.stdout + done.stderr
    return folder / "out"


def test_only_the_owner_can_read_a_file_that_holds_a_value(campaign):
    holders = [p for p in campaign.rglob("*") if p.is_file() and b"MADEUP" in p.read_bytes()]
    assert {"site.toml", "stderr.txt", "mitigauge-job.json"} <= {path.name for path in holders}
    assert {stat.S_IMODE(path.stat().st_mode) for path in holders} == {0o600}
    assert {path.relative_to(campaign).parts[0] for path in holders} == {"site.toml", "work"}


def test_what_is_passed_on_has_the_names_and_the_cause_of_a_failure(campaign, mitigauge):
    page, export = (campaign / "report.html").read_text(), mitigauge("export", campaign).stdout
    listed = mitigauge("list", "--site", campaign / "site.toml").stdout
    assert "MADEUP" not in export + listed
    assert "LICENCE_TOKEN" in page
    assert "--password=..." in export
    assert "Bad token ... for" in page
    # An argument can be a word of mitigauge's own message.
    assert "sh exited with 1" in page


def test_stored_values_are_withheld_and_still_match_new_records(campaign, mitigauge, tmp_path):
    old = Path(shutil.copytree(campaign, tmp_path / "old", ignore=shutil.ignore_patterns("work")))
    (path,) = old.glob("records/*-app-*.json")
    record = json.loads(path.read_text())
    new_work, record["measurements"][0]["work"] = record["measurements"][0]["work"], OLD_WORK
    path.write_text(json.dumps(record))
    cell = json.dumps(OLD_WORK).replace('"', '""')
    (tmp_path / "old.csv").write_text(f'configuration,benchmark,seconds,work\na,app,1,"{cell}"\n')
    for source in (old, tmp_path / "old.csv"):
        (work,) = map(json.loads, load([source]).runs["work"].unique())
        assert work == sealed(OLD_WORK)
        assert work.items() <= new_work.items()


def test_another_value_has_another_digest():
    other = OLD_WORK | {"environment": {"LICENCE_TOKEN": "MADEUP_8"}}
    differing = [key for key, value in sealed(other).items() if sealed(OLD_WORK)[key] != value]
    assert differing == ["values_digest"]
    assert named(OLD_WORK["command"]) == ["sh", "-c", "...", "--password=...", "-p...", "..."]
