"""Evidence that is missing, copied or from one moment never makes a verdict surer."""

import json
import uuid

import pytest

from mitigauge.compare import compare_study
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
    assert ["mainline/pti" in warning["text"] for warning in found["warnings"]] == [True]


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
