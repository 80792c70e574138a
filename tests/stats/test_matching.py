import polars as pl
import pytest

from mitigauge.errors import InputError
from mitigauge.stats.compare import compare

IS_PTI = pl.col("configuration") == "pti"
FIRST_HALF = pl.col("node") <= "n2"


def either(condition, one, other):
    return pl.when(condition).then(pl.lit(one)).otherwise(pl.lit(other))


@pytest.mark.parametrize(
    ("column", "one", "other", "named"),
    [
        ("cpu", "Xeon", "EPYC", "cpu (EPYC against Xeon)"),
        (
            "work",
            '{"bytes":10,"version":1}',
            '{"bytes":5,"version":1}',
            "work.bytes (5 against 10)",
        ),
        ("work", '{"version":2}', '{"version":1}', "work.version (1 against 2)"),
        ("work", '{"data":"mnist"}', "{}", 'work.data (not recorded against "mnist")'),
        ("emulated", True, False, "emulated (no against yes)"),
    ],
)
def test_sides_that_differ_in_setting_are_kept_apart(timings, column, one, other, named):
    result = compare(timings(4, 3).with_columns(either(IS_PTI, one, other).alias(column)))
    assert (result.comparisons, result.exit_code) == ((), 3)
    assert named in result.warnings[-1].text


def test_each_cpu_model_gets_its_own_answer(timings):
    runs = timings(4, 3, [0.3, 0.3, 0, 0]).with_columns(cpu=either(FIRST_HALF, "old", "new"))
    found = [(row.group, row.nodes, row.verdict) for row in compare(runs, None, 0.05).comparisons]
    assert found == [("cpu=new", 2, "ok"), ("cpu=old", 2, "slower")]


@pytest.mark.parametrize("field", ["release", "mitigations", "microcode"])
def test_states_within_a_configuration_are_kept_apart(timings, kinds, field):
    state = either(IS_PTI & FIRST_HALF, "b", "a").alias(field)
    result = compare(timings(4, 3, [0.3, 0.3, 0, 0]).with_columns(state), None, 0.05)
    found = [(row.group, row.verdict) for row in result.comparisons]
    assert found == [(f"{field}=a", "inconclusive"), (f"{field}=b", "slower")]
    assert f"{field} (a against b)" in result.warnings[0].text
    assert all("kept_apart" in kinds(row) for row in result.comparisons)


def test_a_baseline_of_two_releases_serves_each_release(timings):
    rows = compare(
        timings(4, 3).with_columns(release=either(FIRST_HALF, "6.1", "6.12"))
    ).comparisons
    assert [row.group for row in rows] == [
        "release=6.1, baseline release=6.1",
        "release=6.12, baseline release=6.12",
    ]


def test_kernels_have_their_own_baselines_unless_one_is_named(timings):
    runs = timings(2, 3, 0.1)
    slower = runs.with_columns(pl.col("seconds") * 2, kernel=pl.lit("grsecurity"))
    runs = pl.concat([runs.with_columns(kernel=pl.lit("mainline")), slower])
    within = [
        (r.kernel, r.baseline_kernel, round(r.slowdown, 1)) for r in compare(runs).comparisons
    ]
    assert within == [("grsecurity", "grsecurity", 0.1), ("mainline", "mainline", 0.1)]
    across = compare(runs, "mainline/baseline").comparisons
    assert [round(row.slowdown, 1) for row in across] == [1.0, 1.2, 0.1]
    lost = compare(runs.filter(IS_PTI | (pl.col("kernel") == "mainline")), None, 0.5)
    assert (len(lost.comparisons), lost.warnings[0].kind, lost.exit_code) == (1, "no_baseline", 3)


def test_a_baseline_alone_on_its_kernel_serves_the_other(timings):
    (row,) = compare(timings(2, 3).with_columns(kernel=either(IS_PTI, "6.12", "6.1"))).comparisons
    assert (row.kernel, row.baseline_kernel) == ("6.12", "6.1")


@pytest.mark.parametrize(
    ("names", "planned", "chosen"),
    [
        (("production", "baseline"), "", "baseline"),
        (("before", "production"), "", "production"),
        (("After", "Before"), "", "Before"),
        (("baseline", "pti"), "pti", "pti"),
    ],
)
def test_the_default_baseline(timings, names, planned, chosen):
    runs = timings(2, 2, names=names).with_columns(plan_baseline=pl.lit(planned))
    assert compare(runs).comparisons[0].baseline == chosen


@pytest.mark.parametrize("asked", [None, "typo"])
def test_an_unknown_baseline_lists_the_names(timings, asked):
    with pytest.raises(InputError, match=r"The runs have: new, old\. .*--baseline"):
        compare(timings(2, 2, names=("old", "new")), asked)


def test_nothing_stands_in_for_a_planned_baseline_that_failed(timings, kinds):
    runs = timings(2, 2, names=("production", "pti")).with_columns(plan_baseline=pl.lit("baseline"))
    result = compare(runs)
    assert (result.comparisons, kinds(result), len(result.timings)) == ((), {"no_baseline"}, 2)


def test_a_single_configuration_has_times_and_no_comparisons(table, kinds):
    result = compare(table(as_booted={"n": [[1.5, 1.25]]}))
    (timing,) = result.timings
    assert (timing.fastest_seconds, timing.runs, timing.is_baseline) == (1.25, 2, True)
    assert (result.comparisons, kinds(result), result.exit_code) == ((), {"nothing_to_compare"}, 3)
