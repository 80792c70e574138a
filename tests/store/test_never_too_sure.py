"""Evidence that is missing, copied or from one moment never makes a verdict surer."""

import json
import uuid

import polars as pl
import pytest

from mitigauge.stats.compare import compare_study
from mitigauge.store.csv.writer import csv_chunks
from mitigauge.store.sources import load

HEADER = "configuration,benchmark,node,boot,seconds"
TIMES = (1.00012, 1.00231, 1.00147, 1.00078)


@pytest.fixture
def judged(tmp_path):
    def judge(*files, header=HEADER):
        for number, rows in enumerate(files):
            lines = [header, *(",".join(map(str, row)) for row in rows)]
            (tmp_path / f"{number}.csv").write_text("\n".join(lines))
        return compare_study(load(tmp_path / f"{number}.csv" for number in range(len(files))))

    return judge


def boots(configuration, benchmark="dd"):
    return [(configuration, benchmark, "n1", boot, time) for boot, time in enumerate(TIMES)]


def test_a_planned_configuration_with_no_record_is_not_ok(campaign, mitigauge):
    sides = [{"name": name, "kernel": "mainline"} for name in ("baseline", "fast", "pti")]
    plan = {"factors": {"baseline": 1, "fast": 0.5}, "benchmarks": ["dd_local"]}
    assert mitigauge("compare", campaign("whole", configurations=sides[:2], **plan)).returncode == 0
    done = mitigauge("compare", "--json", campaign("part", configurations=sides, **plan))
    found = json.loads(done.stdout)
    assert (done.returncode, found["verdict"]) == (3, "inconclusive")
    assert [w["kind"] for w in found["warnings"] if "mainline/pti" in w["text"]] == ["not_measured"]


def test_a_benchmark_that_one_side_lacks_is_not_ok(judged):
    whole = boots("baseline") + boots("pti")
    assert judged(whole).verdict == "ok"
    assert judged(whole + boots("baseline", "netcat")).verdict == "inconclusive"


def test_nodes_that_were_never_rebooted_are_not_ok(judged):
    def side(name, first_id, times):
        return [(name, "dd", n, uuid.UUID(int=first_id + n), t) for n, t in enumerate(times)]

    before = side("before", 0, TIMES)
    assert judged(before + side("after", 10, TIMES[::-1])).verdict == "ok"
    assert judged(before + side("after", 0, TIMES[::-1])).verdict == "inconclusive"


def test_a_later_file_that_repeats_an_earlier_one_adds_no_boots(judged):
    monday = boots("baseline") + boots("pti")
    tuesday = monday + boots("baseline", "netcat") + boots("pti", "netcat")
    assert judged(monday, tuesday).as_json() == judged(tuesday).as_json()


def test_files_that_name_no_boot_are_one_boot_together(judged):
    files = [[("baseline", "dd", time), ("pti", "dd", time * 1.1)] for time in TIMES]
    (row,) = judged(*files, header="configuration,benchmark,seconds").comparisons
    assert (row.boots, row.runs, row.interval) == (1, 4, None)


@pytest.mark.parametrize(("rounds", "warnings"), [(1, ["one_round"]), (2, [])])
def test_one_round_says_what_it_cannot_show(judged, rounds, warnings):
    rows = [
        (name, "dd", node, number, time * (1 + (node + number) % 3 * step), number)
        for name, step in (("baseline", 0.001), ("pti", 0.002))
        for node, time in enumerate(TIMES)
        for number in range(1, rounds + 1)
    ]
    assert [w.kind for w in judged(rows, header=f"{HEADER},round").warnings] == warnings


@pytest.mark.parametrize("written", ["{:.10g}", "{:.4f}", "{:.3g}", "{:.0f}"])
@pytest.mark.parametrize("labels", ["same", "other"])
def test_a_rounded_copy_counts_once(judged, written, labels):
    times = (9.85953484934848, 9.863165530665212, 10.08065983141558, 10.11762431695351)
    rows = [
        (name, "dd", "n1", boot, time * factor)
        for name, factor in (("before", 1), ("after", 1.03))
        for boot, time in enumerate(times)
    ]
    copy = [(*row[:3], row[3] + 10 * (labels == "other"), written.format(row[4])) for row in rows]
    assert judged(rows, copy).as_json() == judged(rows).as_json()
    assert judged(copy, rows).as_json() == judged(rows).as_json()


def test_whole_seconds_from_other_nodes_are_no_copy(judged):
    def node(name):
        return [
            (side, "dd", name, n, 120 + n % 2) for side in ("before", "after") for n in range(4)
        ]

    assert judged(*map(node, range(6))).comparisons[0].nodes == 6


def test_an_export_of_several_files_counts_once_beside_them(judged, tmp_path):
    files = [[(*row[:3], 1, row[4])] for row in boots("before") + boots("after")]
    alone, paths = judged(*files), sorted(tmp_path.glob("*.csv"))
    (tmp_path / "all").write_bytes(b"".join(csv_chunks(load(paths).runs)))
    for sources in ([*paths, tmp_path / "all"], [tmp_path / "all", *paths]):
        assert compare_study(load(sources)).comparisons[0].boots == alone.comparisons[0].boots == 4


def test_new_runs_under_the_same_labels_are_no_copy(judged):
    first = boots("baseline") + boots("pti")
    again = [(*row[:4], round(row[4] + 0.0003, 4)) for row in first]
    assert judged(first, again).comparisons[0].boots == 8


@pytest.mark.parametrize("gap", ["none", "untried", "failed", "unreadable"])
def test_an_export_gives_the_verdict_of_its_folder(campaign, mitigauge, edit, tmp_path, gap):
    names = ["baseline", "fast", *["pti"] * (gap == "untried")]
    sides = [{"name": name, "kernel": "mainline"} for name in names]
    folder = campaign(
        factors={"baseline": 1, "fast": 0.5}, benchmarks=["dd_local"], configurations=sides
    )
    if gap == "failed":
        edit(folder / "records/3-1.json", lambda r: r.update(status="failed", measurements=[]))
    if gap == "unreadable":
        (folder / "records/3-1.json").write_text("{")
    first, second = tmp_path / "first.csv", tmp_path / "second.csv"
    first.write_text(mitigauge("export", folder).stdout)
    second.write_text(mitigauge("export", first).stdout)
    own, exported = (mitigauge("compare", "--json", source) for source in (folder, second))
    codes = {"none": 0, "failed": 1, "unreadable": 2, "untried": 3}
    assert own.returncode == exported.returncode == codes[gap]
    assert json.loads(own.stdout)["verdict"] == json.loads(exported.stdout)["verdict"]


def test_a_finished_folder_outweighs_its_earlier_export(campaign, tmp_path):
    folder, export = campaign(factors={"baseline": 1, "fast": 0.5}), tmp_path / "early.csv"
    early = load([folder]).runs.filter(round=1).with_columns(campaign_gaps=pl.lit("untried"))
    export.write_bytes(b"".join(csv_chunks(early)))
    assert compare_study(load([export])).verdict == "inconclusive"
    assert compare_study(load([export, folder])).verdict == "ok"


def test_campaigns_with_different_tolerances_say_so(campaign):
    study = load([campaign("strict", tolerance=0.01), campaign("lax", tolerance=0.05)])
    result = compare_study(study)
    assert (result.tolerance, [w.kind for w in result.warnings]) == (0.01, ["plans_disagree"])
    assert "1%, 5%" in result.warnings[0].text
    assert compare_study(study, tolerance=0.03).warnings == ()


@pytest.mark.parametrize(
    ("change", "is_same"),
    [
        ({"cmdline": "tried=baseline mitigauge=mg_new_a"}, True),
        ({"cmdline": "transparent_hugepage=never"}, False),
        ({"bios": {"version": "2.1"}}, False),
        ({"settings": {"smt": False}}, False),
    ],
)
def test_sides_in_one_state_are_told_in_a_folder_and_its_export(
    campaign, edit, tmp_path, change, is_same
):
    folder, export = campaign(factors={"baseline": 1, "new": 1}), tmp_path / "runs.csv"
    for path in folder.glob("records/*-1.json"):
        own = {"cmdline": "tried=baseline"} | change
        edit(path, lambda r, own=own: [node["before"].update(own) for node in r["nodes"].values()])
    export.write_bytes(b"".join(csv_chunks(load([folder]).runs)))
    for source in (folder, export):
        assert compare_study(load([source])).warns("same_state") == is_same
