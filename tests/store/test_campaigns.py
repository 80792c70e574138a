import os
import shutil

import pytest

from mitigauge.errors import InputError
from mitigauge.stats.compare import compare
from mitigauge.store.csv.writer import csv_chunks
from mitigauge.store.gaps import failures
from mitigauge.store.sources import load
from mitigauge.store.study import COLUMNS


def test_a_campaign_gives_one_row_a_counted_run(campaign):
    study = load([campaign(tolerance=0.05)])
    assert dict(study.runs.schema) == COLUMNS
    assert (study.runs.height, len(study.records), study.problems) == (36, 6, ())
    assert (study.baseline, study.tolerance) == ("baseline", 0.05)
    last = study.runs.row(-1, named=True)
    assert [last[key] for key in ("cpu", "work", "release", "mitigations", "microcode")] == [
        "Xeon E5-2683 v3 (6-63-2)",
        '{"bytes":1000,"version":1}',
        "6.1.0",
        "pti",
        "0x2e",
    ]
    assert study.runs["seconds"].min() > 0.9


def test_only_good_measurements_count(campaign, edit):
    folder = campaign()
    edit(folder / "records/1-0.json", lambda r: r.update(status="wrong_state", reason="PTI is on"))
    edit(folder / "records/1-1.json", lambda r: r.update(status="failed"))
    edit(folder / "records/1-1.json", lambda r: r["measurements"][0].update(status="failed"))
    study = load([folder])
    assert study.runs.filter(round=1)["node"].to_list() == ["n2"] * 3
    assert "found the wrong state: PTI is on" in failures(study.records)[0]


def test_a_later_good_job_makes_a_failure_good(campaign, edit):
    folder = campaign()
    first = shutil.copy(folder / "records/1-1.json", folder / "records/0.json")
    edit(first, lambda r: r.update(id="first try", status="failed", measurements=[], nodes={}))
    study = load([folder])
    assert (len(study.records), study.runs.height, failures(study.records)) == (7, 36, [])
    edit(first, lambda r: r.update(nodes={"n3": {"before": None}}, reason="disk full"))
    assert failures(load([folder]).records) == ["dd_local in pti, round 1, failed: disk full"]


def set_time(value):
    return lambda record: record["measurements"][1]["runs"][2].update(seconds=value)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda record: record.update(format=2), "format 2 and this mitigauge reads format 1"),
        (lambda record: record.pop("kind"), "not a mitigauge record"),
        (lambda record: record.pop("configuration"), "names no configuration"),
        (lambda record: record.update(id=None), "no 'id'"),
        (lambda record: record.update(round="one"), "round: Input should be a valid integer"),
        (lambda record: record.update(round=2**40), "its round"),
        (lambda record: record.update(measurements=[1]), "not those of a record"),
        (lambda record: record["measurements"][1].update(node=7), "not those of a record"),
        (lambda record: record["nodes"]["n1"]["before"].update(kernel=6), "not those of a record"),
        (lambda record: record["nodes"]["n1"]["before"].update(flags=7), "nodes.n1.before.flags"),
        (lambda record: record["measurements"][0].update(warnings=7), "measurements.0.warnings"),
        (lambda record: record["measurements"][0].update(status="OK"), "has the status 'OK'"),
        (lambda record: record.pop("measurements"), "no 'measurements'"),
        (lambda record: record.update(campaign="may"), "belongs to campaign 'may'"),
        (lambda record: record.update(id="campaign-1-1"), "an earlier record has its id"),
        *((set_time(bad), "has a time of") for bad in (0, -1, float("nan"), None, "1", True)),
    ],
)
def test_a_bad_record_is_named_and_none_of_it_counts(campaign, edit, damage, reason):
    folder = campaign()
    edit(folder / "records/2-1.json", damage)
    study = load([folder])
    (problem,) = study.problems
    assert problem.path.name == "2-1.json" and reason in problem.reason
    assert study.runs.height == 30


def test_stray_and_truncated_files_are_named(campaign):
    records = campaign() / "records"
    (records / "1-0.json").write_text((records / "1-0.json").read_text()[:200])
    (records / "1-1.json").write_text("")
    (records / "notes.txt").write_bytes(b"\xff\x00\xfe")
    (records / ".being-written").write_text("{")
    (records / "folder").mkdir()
    os.mkfifo(records / "pipe.json")
    (records.parent / "journal.jsonl").write_text('{"event": "resumed"}\n{"eve')
    study = load([records.parent])
    named = [problem.path.name for problem in study.problems]
    assert named == ["1-0.json", "1-1.json", "folder", "notes.txt", "pipe.json", "journal.jsonl"]
    assert [event["event"] for event in study.events] == ["resumed"]


def test_a_record_that_an_editor_saved_or_a_node_garbled_still_counts(campaign, edit):
    folder = campaign()
    saved = folder / "records/1-0.json"
    saved.write_bytes(saved.read_text().encode("utf-8-sig"))
    edit(folder / "records/1-1.json", lambda r: r["measurements"][0].update(node="n\udcff"))
    study = load([folder])
    assert (study.problems, study.runs.height) == ((), 36)
    assert set(study.runs["node"]) == {"n1", "n2", "n\\udcff"}


def test_a_campaign_with_no_records_yet_loads(campaign):
    folder = campaign()
    shutil.rmtree(folder / "records")
    study = load([folder])
    assert dict(study.runs.schema) == COLUMNS
    assert compare(study.runs).exit_code == 3


def test_what_is_no_source_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a campaign"):
        load([tmp_path])
    with pytest.raises(InputError, match="does not exist"):
        load([tmp_path / "absent"])


def test_the_same_runs_count_once_however_they_are_given(campaign, tmp_path):
    folder = campaign()
    runs = load([folder]).runs
    (tmp_path / "all.csv").write_bytes(b"".join(csv_chunks(runs)))
    (tmp_path / "part.csv").write_bytes(b"".join(csv_chunks(runs.head(9))))
    shutil.copy(folder / "records/1-0.json", folder / "records/copy.json")
    copy = shutil.copytree(folder, tmp_path / "copy")
    study = load([folder, folder, copy, tmp_path / "all.csv", tmp_path / "part.csv"])
    assert study.runs.equals(runs)
    assert (len(study.records), len(study.plans)) == (6, 1)


def test_two_campaigns_add_up(campaign):
    runs = load([campaign("may"), campaign("june")]).runs
    (row,) = compare(runs).comparisons
    assert (row.boots, row.runs, runs["round"].max()) == (12, 36, 6)


def test_boot_labels_belong_to_their_file(tmp_path):
    paths = [tmp_path / name for name in ("a.csv", "b.csv", "copy of a.csv")]
    for path, time in zip(paths, (1.0123, 1.0234, 1.0123), strict=True):
        path.write_text(f"configuration,benchmark,boot,seconds\nbaseline,dd,1,{time}\npti,dd,1,2\n")
    (row,) = compare(load(paths).runs).comparisons
    assert (row.boots, row.baseline_boots) == (2, 2)


def test_labels_make_two_plain_campaigns_comparable(campaign):
    may, june = campaign("may", {"as_booted": 1}), campaign("june=new", {"as_booted": 1.2})
    assert compare(load([may, june]).runs).comparisons == ()
    for old, new in ("before", "after"), ("old", "new"):
        study = load([f"{old}={may}", f"{new}={june}"])
        (row,) = compare(study.runs).comparisons
        assert (row.baseline, row.configuration, round(row.slowdown, 1)) == (old, new, 0.2)
        assert {record["configuration"] for record in study.records} == {old, new}
    with pytest.raises(InputError, match="given twice"):
        load([f"before={may}", f"after={may}"])
    with pytest.raises(InputError, match="mainline/baseline, mainline/pti"):
        load([f"before={campaign()}"])
