import uuid

import numpy as np
import polars as pl
import pytest

from mitigauge.stats.compare import compare


def in_turns(effect=0.0, trials=20, nodes=1, boots=1, studies=1, wobble=0.0):
    """Both sides drift together by 5% a trial and differ by 1%. A boot moves the effect by
    `wobble`. `effect` is one number, or one a node."""
    random = np.random.default_rng(3)
    shape = studies, 2, nodes, boots, trials
    logs = random.normal(0, 0.05, (studies, 1, *shape[2:])) + random.normal(0, 0.01, shape)
    logs[:, 1] += np.log1p(np.reshape(effect, (-1, 1, 1)))
    logs[:, 1] += random.normal(0, wobble, (studies, nodes, boots, 1))
    study, side, node, boot, trial = np.indices(shape).reshape(len(shape), -1)
    return pl.DataFrame(
        {
            "benchmark": [f"b{n}" for n in study],
            "configuration": pl.Series(["as_booted", "ssbd"]).gather(side),
            "node": [f"n{n + 1}" for n in node],
            "boot": [str(uuid.UUID(int=int(n) + 1)) for n in boot],
            "round": boot + 1,
            "trial": trial + 1,
            "seconds": np.exp(logs).ravel(),
        }
    )


def test_one_boot_of_one_node_has_an_interval_and_no_warning():
    result = compare(in_turns(0.04))
    [row] = result.comparisons
    assert (row.design, row.trials, row.boots, row.verdict) == ("paired_trials", 20, 1, "slower")
    assert 0.03 < row.interval[0] < 0.04 < row.interval[1] < 0.05
    assert row.warnings == result.warnings == ()


@pytest.mark.parametrize(
    "design",
    [{"trials": 3}, {"nodes": 3, "trials": 10}, {"boots": 5, "trials": 10, "wobble": 0.02},
     {"boots": 4, "nodes": 2, "trials": 1}, {"nodes": 4, "trials": 1}],
    ids=str,
)  # fmt: skip
def test_intervals_cover_the_truth(design):
    rows = compare(in_turns(0.04, studies=300, **design)).comparisons
    assert 0.92 <= np.mean([row.interval[0] < 0.04 < row.interval[1] for row in rows]) < 0.995


def test_an_odd_node_is_named_and_widens_the_interval():
    [row] = compare(in_turns([0, 0, 0.2, 0], nodes=4)).comparisons
    assert [odd.node for odd in row.odd_nodes] == ["n3"]
    assert row.interval[0] < 0 < 0.1 < row.interval[1]


def test_an_undecided_row_asks_for_trials():
    [row] = compare(in_turns(0.01, trials=6)).comparisons
    assert (row.verdict, row.boots_needed) == ("inconclusive", None)
    assert row.trials_needed >= 6


def test_trials_that_are_not_shared_count_as_boots_unless_a_reboot_came_between():
    is_new = pl.col("configuration") == "ssbd"
    runs = in_turns(0.2).with_columns(pl.col("trial") + 20 * is_new)
    [row] = compare(runs.drop("boot", "round")).comparisons
    [plain] = compare(
        runs.drop("boot", "round").rename({"trial": "boot"}).cast({"boot": str})
    ).comparisons
    assert (row.trials, row.design) == (20, "repeated_boots")
    assert row.interval == pytest.approx(plain.interval)
    other = pl.when(is_new).then(pl.lit(str(uuid.UUID(int=9)))).otherwise("boot")
    [row] = compare(runs.with_columns(boot=other)).comparisons
    assert (row.trials, row.interval) == (None, None)


def test_a_side_with_its_own_boots_counts_boots(kinds):
    runs = in_turns(0.1, trials=10, boots=5)
    pti = runs.filter(pl.col("trial") <= 3, configuration="ssbd").with_columns(
        configuration=pl.lit("pti"), boot="f" + pl.col("boot").str.slice(1), trial=None
    )
    by_boots, by_trials = compare(pl.concat([runs, pti], how="vertical_relaxed")).comparisons
    assert (by_boots.design, by_boots.trials, by_boots.boots) == ("repeated_boots", None, 5)
    assert (by_trials.trials, kinds(by_boots), kinds(by_trials)) == (50, set(), set())


@pytest.mark.parametrize(
    ("process", "work", "is_compared"),
    [
        ('{"modules":["gcc/14"]}', '{"binary_sha256":"b","size":1}', True),
        ('{"environment":{"CFLAGS":"-O1"}}', '{"binary_sha256":"b","size":2}', False),
        ('{"protect":["store_bypass"]}', '{"binary_sha256":"b","size":1}', False),
    ],
)
def test_only_a_configuration_that_builds_may_have_another_binary(process, work, is_compared):
    is_new = pl.col("configuration") == "ssbd"
    runs = in_turns().with_columns(
        process=pl.when(is_new).then(pl.lit(process)).otherwise(pl.lit("")),
        work=pl.when(is_new).then(pl.lit(work)).otherwise(pl.lit('{"binary_sha256":"a","size":1}')),
    )
    result = compare(runs)
    assert [row.group for row in result.comparisons] == ([""] if is_compared else [])
    assert result.exit_code == (0 if is_compared else 3)
