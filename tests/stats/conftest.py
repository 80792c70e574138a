import numpy as np
import polars as pl
import pytest


def _timings(nodes, boots, effect=0.0, studies=1, seed=1, runs=10, names=("baseline", "pti")):
    """Nodes differ by 3% and boots by 1%; each run adds a delay of 2% on average, and 8% of runs
    10-50% more. Each study is a benchmark of its own. `effect` is one number, or one a node."""
    random = np.random.default_rng(seed)
    shape = (studies, 2, nodes, boots, runs)
    speed = random.lognormal(0, 0.03, (studies, 1, nodes, 1, 1))
    layout = random.lognormal(0, 0.01, (*shape[:-1], 1))
    delay = random.exponential(0.02, shape)
    delay += (random.random(shape) < 0.08) * random.uniform(0.1, 0.5, shape)
    seconds = speed * layout * (1 + delay)
    seconds[:, 1] *= 1 + np.reshape(effect, (-1, 1, 1))
    study, side, node, boot, _ = np.indices(shape).reshape(len(shape), -1)
    return pl.DataFrame(
        {
            "benchmark": pl.Series([f"b{n:05}" for n in range(studies)]).gather(study),
            "configuration": pl.Series(names).gather(side),
            "node": pl.Series([f"n{n + 1}" for n in range(nodes)]).gather(node),
            "boot": pl.Series(boot + 1).cast(pl.String),
            "round": boot + 1,
            "seconds": seconds.ravel(),
        }
    )


def _table(**sides):
    """Runs from {node: [a boot's one time, or a list of its times, ...]} for each configuration."""
    return pl.DataFrame(
        [
            (configuration, "dd", node, str(boot), float(seconds))
            for configuration, nodes in sides.items()
            for node, boots in nodes.items()
            for boot, runs in enumerate(boots, 1)
            for seconds in np.atleast_1d(runs)
        ],
        schema=["configuration", "benchmark", "node", "boot", "seconds"],
        orient="row",
    )


@pytest.fixture(scope="session")
def timings():
    return _timings


@pytest.fixture(scope="session")
def table():
    return _table


@pytest.fixture(scope="session")
def kinds():
    return lambda holder: {warning.kind.value for warning in holder.warnings}
