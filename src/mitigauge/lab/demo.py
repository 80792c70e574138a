"""The demo's last screen: one verdict from one round of the paper's five configurations.

One round gives each configuration one boot, which decides little. But a guest's microcode is only
a label, so the two configurations with new microcode are second boots of those without.
"""

import sys
from pathlib import Path

import polars as pl
from rich.console import Console

from mitigauge.compare import compare_runs
from mitigauge.report import wording
from mitigauge.report.content.answer import answer
from mitigauge.report.table import Row, make_table
from mitigauge.report.terminal.console import print_table, say
from mitigauge.report.view import View
from mitigauge.store.sources import load
from mitigauge.store.study import Study

_TWINS = {"microcode": "baseline", "pti_retpoline_microcode": "pti_retpoline"}


def print_ending(folder: Path) -> None:
    runs, name = load([folder]).runs, pl.col("configuration")
    twins = runs.filter(name != "pti").with_columns(
        configuration=name.replace(_TWINS),
        round=1 + name.is_in(list(_TWINS)).cast(pl.Int64),
        microcode=pl.lit(""),
    )
    view = View(Study(twins), compare_runs(twins, "baseline"))
    alone = {(r.benchmark, r.configuration): r for r in compare_runs(runs, "baseline").comparisons}
    rows = []
    for row in view.comparisons:
        control = alone.get((row.benchmark, "microcode"))
        noise = wording.percent(control.slowdown) if control else "none"
        figures = wording.percent(row.slowdown), wording.interval(row.interval)
        rows.append(Row((row.benchmark, noise, *figures, row.verdict.value), row.verdict.value))
    table = make_table(
        f"What PTI and retpolines cost{view.mark}",
        ["Benchmark", ">Control", ">Slowdown", ">95% interval", "Verdict"],
        rows,
        [
            "Control: microcode against baseline. A guest's microcode is only a label, so the rows "
            "with microcode are controls. They show noise, and count here as second boots.",
            "Emulated: these are the costs of QEMU, not of a real CPU." * view.result.emulated,
        ],
    )
    console, found = Console(), answer(view, [])
    print_table(console, table)
    say(console, f"{found.label}. {found.sentence}", style="bold", hanging="")
    console.print()
    say(console, f"All five configurations: {folder / 'report.html'}")
    say(console, "Next, on your cluster: .venv/bin/mitigauge site init --microcode FILE")


if __name__ == "__main__":
    print_ending(Path(sys.argv[1]))
