"""Where the time went: in the program itself, or in the kernel."""

from typing import NamedTuple

import polars as pl

from mitigauge.report import wording
from mitigauge.report.table import Row, Table, make_table
from mitigauge.report.view import View
from mitigauge.stats.result import Timing

#: The kernel splits CPU time by sampling every few milliseconds, so less than this is chance.
_SHORTEST = 0.02


class Split(NamedTuple):
    user_seconds: float
    system_seconds: float


_NO_EXTRAS = ("seconds", "value", "started", *Split._fields)


def splits(view: View) -> dict[Timing, Split]:
    """Of each timing's fastest run, where it has them."""
    names = ["benchmark", "kernel", "configuration", "seconds"]
    wanted = {(t.benchmark, t.kernel, t.configuration, t.fastest_seconds): t for t in view.timings}
    runs = view.study.runs.filter(
        pl.col("seconds").is_in([timing.fastest_seconds for timing in view.timings]),
        pl.col("user_seconds") + pl.col("system_seconds") >= _SHORTEST,
    )
    found = runs.select(*names, *Split._fields).unique(names, keep="first", maintain_order=True)
    return {wanted[run[:4]]: Split(*run[4:]) for run in found.iter_rows() if run[:4] in wanted}


def split_table(view: View, benchmarks: list[str], known: dict[Timing, Split]) -> Table:
    rows = [
        Row(
            (
                view.subject(timing, with_kernel=True),
                timing.configuration,
                wording.duration(timing.fastest_seconds),
                *map(wording.duration, split),
                f"{split.system_seconds / sum(split):.0%}",
            )
        )
        for timing in view.timings
        if timing.benchmark in benchmarks and (split := known.get(timing))
    ]
    return make_table(
        f"User and system time of the fastest run{view.mark}",
        ["Benchmark", "Configuration", ">Elapsed", ">User", ">System", ">In the kernel"],
        rows,
        [
            "More system time points to the cost of entering the kernel; more user time, to the "
            "microcode or to refilling the TLB. Both are summed over all cores, and the kernel "
            "only samples the split, so it is rough in short runs, and left out under "
            f"{_SHORTEST * 1000:g} ms of CPU time."
        ],
    )


def extras_table(view: View, benchmarks: list[str]) -> Table:
    """What rides along with the time, such as nanoseconds a system call or the accuracy reached."""
    rows = [
        Row((view.subject(timing, with_kernel=True), timing.configuration, wording.value(extras)))
        for timing, (_, run) in view.fastest_runs(benchmarks).items()
        if (extras := {key: run[key] for key in run if key not in _NO_EXTRAS})
    ]
    title = f"Rates and counters of the fastest run{view.mark}"
    return make_table(title, ["Benchmark", "Configuration", "Recorded"], rows)
