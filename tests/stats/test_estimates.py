import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

from mitigauge.stats.compare import compare
from mitigauge.stats.sequential import decided
from mitigauge.stats.verdicts import holm

A = [1.0123, 0.9981, 1.0207, 1.0045, 0.9912]
B = [1.1502, 1.1733, 1.1419, 1.1650, 1.1581]


def only(runs, **options):
    result = compare(runs, **options)
    json.dumps(result.as_json(), allow_nan=False)
    (row,) = result.comparisons
    return row


def one_each(times, prefix="n"):
    return {f"{prefix}{number}": [time] for number, time in enumerate(times)}


def interval(test):
    return pytest.approx(tuple(np.expm1(test.confidence_interval())))


def test_boots_of_one_node_get_students_interval(table):
    row = only(table(baseline={"n": [[a, a * 2] for a in A]}, pti={"n": [[b * 2, b] for b in B]}))
    assert row.interval == interval(stats.ttest_ind(np.log(B), np.log(A)))
    assert row.slowdown == pytest.approx(stats.gmean(B) / stats.gmean(A) - 1)
    assert row.fastest_slowdown == pytest.approx(1.1419 / 0.9912 - 1)
    assert (row.design, row.verdict, row.runs, row.boots) == ("repeated_boots", "slower", 10, 5)
    assert row.dots.filter("is_baseline")["seconds"].sort().to_list() == sorted(A)
    assert row.warnings == ()


def test_one_boot_a_node_gets_the_paired_interval(table):
    row = only(table(baseline=one_each(A), pti=one_each(B)))
    assert row.interval == interval(stats.ttest_rel(np.log(B), np.log(A)))
    assert row.design == "across_nodes"
    assert row.node_effects.sort("node")["slowdown"].to_list() == pytest.approx(np.divide(B, A) - 1)


def test_different_nodes_are_compared_unpaired(table, kinds):
    row = only(table(baseline=one_each(A), pti=one_each(B[:2], "m")))
    assert row.interval == interval(stats.ttest_ind(np.log(B[:2]), np.log(A), equal_var=False))
    assert (row.design, row.runs, row.baseline_fastest_seconds) == ("unpaired", 2, A[1])
    assert kinds(row) == {"unpaired", "unequal_runs"}


def test_one_node_against_another_gives_no_interval(table, kinds):
    row = only(table(baseline={"n": A}, pti={"m": B}))
    assert (row.interval, row.verdict, kinds(row)) == (None, "inconclusive", {"unpaired"})


@pytest.mark.parametrize("after", [[B], B], ids=["one boot", "five boots"])
def test_one_boot_of_one_node_gives_no_interval(table, kinds, after):
    result = compare(table(baseline={"n": [A]}, pti={"n": after}))
    (row,) = result.comparisons
    assert (row.interval, row.verdict, result.exit_code) == (None, "inconclusive", 3)
    assert "one_boot" in kinds(row)
    assert row.fastest_slowdown == pytest.approx(min(B) / min(A) - 1)


def test_rounds_with_one_boot_id_are_one_boot(timings, kinds):
    boot = "0b1f6c1e-5f0a-4c55-9c1d-2f3a4b5c6d7e"
    row = only(timings(1, 5, 0.5).with_columns(boot=pl.lit(boot)))
    assert (row.boots, row.interval, kinds(row)) == (1, None, {"one_boot", "same_boot"})
    assert sum(warning.kind == "same_boot" for warning in row.warnings) == 2


def test_a_node_on_one_side_is_left_out_of_both_figures(table, kinds):
    row = only(table(baseline={"n": A, "quick": [0.5]}, pti={"n": B}))
    whole = only(table(baseline={"n": A}, pti={"n": B}))
    assert (row.interval, row.fastest_slowdown) == (whole.interval, whole.fastest_slowdown)
    assert kinds(row) == {"nodes_left_out"} and "quick" in row.warnings[0].text


def test_fastest_of_n_takes_the_same_n_from_each_node(table, kinds):
    baseline = {"n": [[1.3, 1.2], [1.1, 0.7], [0.6, 0.6]], "m": [[1.4]]}
    row = only(table(baseline=baseline, pti={"n": [[2.3, 2.4], [2.2]], "m": [[2.5, 1.9]]}))
    assert (row.runs, row.baseline_fastest_seconds, row.fastest_seconds) == (4, 1.1, 2.2)
    assert "unequal_runs" in kinds(row)


def test_a_stray_second_boot_does_not_widen_the_interval(timings):
    runs = timings(8, 2, 0.1).filter((pl.col("boot") == "1") | (pl.col("node") == "n1"))
    row = only(runs)
    assert row.design == "across_nodes" and row.interval[1] - row.interval[0] < 0.04


@pytest.mark.parametrize(
    ("nodes", "boots", "odd"), [(4, 3, 1), (8, 1, 1), (40, 1, 3), (1000, 2, 1)]
)
def test_odd_nodes_are_named(timings, kinds, nodes, boots, odd):
    row = only(timings(nodes, boots, [0.4] * odd + [0] * (nodes - odd)))
    assert {node.node for node in row.odd_nodes} == {f"n{n + 1}" for n in range(odd)}
    assert row.odd_nodes[0].slowdown == pytest.approx(0.4, abs=0.05)
    assert "nodes_disagree" in kinds(row) and row.interval[0] < 0.02
    assert row.node_effects["odd"].sum() == odd


def test_controls_give_the_difference_of_differences(table, kinds):
    before = one_each(A) | {"c1": [1.0031], "c2": [1.1012], "c3": [0.9]}
    after = one_each(B) | {"c1": [1.0553], "c2": [1.1549], "c3": [0.9443]}
    runs = table(before=before, after=after).with_columns(control=pl.col("node") < "d")
    runs = runs.with_columns(
        microcode=((pl.col("configuration") == "after") & ~pl.col("control")).cast(pl.String)
    )
    row = only(runs)
    drift = stats.gmean([1.0553 / 1.0031, 1.1549 / 1.1012, 0.9443 / 0.9])
    assert row.control_slowdown == pytest.approx(drift - 1)
    assert row.slowdown == pytest.approx(stats.gmean(B) / stats.gmean(A) / drift - 1)
    assert row.fastest_slowdown == pytest.approx(min(B) / min(A) - 1)
    assert (row.design, row.nodes, row.control_nodes, row.warnings) == ("controlled", 5, 3, ())
    assert kinds(only(runs.filter(~pl.col("control")))) == {"no_controls"}


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [(0.02, 0.02, "inconclusive"), (0.02, 0.03, "inconclusive"), (1.0, 1.5, "slower")],
)
def test_coarse_times_allow_for_their_rounding(table, kinds, before, after, verdict):
    row = only(table(baseline={"n": [before] * 5}, pti={"n": [after] * 5}))
    assert (row.verdict, kinds(row)) == (verdict, {"no_spread"})
    assert row.interval[1] - row.interval[0] > 0.2


def test_copied_or_computed_times_give_no_interval(table, kinds):
    copied = table(baseline={"n": A[:1] * 5}, pti={"n": B[:1] * 5})
    computed = table(baseline=one_each(A), pti=one_each(np.multiply(A, 1.1)))
    for row in only(copied), only(computed):
        assert (row.interval, row.verdict, kinds(row)) == (None, "inconclusive", {"no_spread"})


def test_wild_times_stay_finite(table):
    row = only(table(baseline=one_each([1e-12, 1e12]), pti=one_each([1e12, 1e-12])))
    assert row.verdict == "inconclusive"


@pytest.mark.parametrize(("tolerance", "code"), [(0.02, 1), (0.15, 3), (0.2, 0)])
def test_the_tolerance_sets_the_verdict(table, tolerance, code):
    assert compare(table(baseline={"n": A}, pti={"n": B}), None, tolerance).exit_code == code


def test_the_copy_gives_the_noise_floor_and_withholds_ok_if_it_differs(table, kinds):
    result = compare(table(baseline={"n": A}, baseline_copy={"n": B}, pti={"n": A}))
    copy, _ = result.comparisons
    assert copy.is_copy and result.noise_floor == copy.slowdown
    assert (kinds(copy), result.exit_code) == ({"copy_differs"}, 3)


def test_holm_steps_down_and_stops_at_the_first_failure():
    p_values = np.array([0.03, 0.001, np.nan, 0.016, 0.04, 0.0])
    family = np.array([True] * 5 + [False])
    assert holm(p_values, family, 0.05).tolist() == [False, True, False, True, False, False]


def test_a_campaign_goes_on_while_any_verdict_is_missing(timings):
    runs = timings(4, 2, 0.15, studies=2)
    assert decided(compare(runs, None, 0.02, 5), 2)
    assert not decided(compare(runs, None, 0.15, 5), 2)
    assert not decided(compare(runs.clear(), None, 0.02, 5), 2)
    for lost in "baseline", "pti":
        gap = (pl.col("benchmark") == "b00000") & (pl.col("configuration") == lost)
        assert decided(compare(runs.filter(~gap), None, 0.02, 5), 2) == {"b00001"}
