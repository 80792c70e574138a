"""Sets predictions beside measurements, for a folder that in_lab.py or under_seccomp.py wrote.

Exits 1 if an aim is missed.
"""

import json
import sys
from pathlib import Path
from statistics import median

import polars as pl

from mitigauge.predict.forecast import predict, read_application
from mitigauge.stats.compare import compare
from mitigauge.store.sources import load

POINTS, SHARE = 0.03, 0.2


def span(value: float, ends: tuple[float, float] | None) -> str:
    within = f" ({ends[0] * 100:.0f} to {ends[1] * 100:.0f})" if ends else ""
    return f"{value * 100:.1f}{within}".replace("(-0 ", "(0 ")


def kernel_share(times: dict[str, float]) -> float:
    return times["system_seconds"] / (times["user_seconds"] + times["system_seconds"])


def judge(folder: Path) -> int:
    runs = load([folder / "campaign"]).runs
    measured = {row.benchmark: row for row in compare(runs).comparisons}
    # The published rule: kernel time grows as it does in a loop around one system call.
    loop = runs.filter(benchmark="syscall", configuration=measured["syscall"].baseline)
    times = loop.select(pl.sum("user_seconds", "system_seconds")).row(0, named=True)
    growth = measured["syscall"].slowdown / kernel_share(times)

    print("| Program | Measured | Predicted | Error | Allowed | Kernel-time rule | Its error |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    errors, allowances, shares, truths, inside = [], [], [], [], 0
    for program in sorted((folder / "profiles").iterdir()):
        path = min(program.glob("*.json"), key=lambda p: json.loads(p.read_text())["seconds"])
        (ours,) = predict(read_application(str(path)), runs).predictions
        truth, share = measured[program.name], kernel_share(json.loads(path.read_text()))
        error, allowed = ours.slowdown - truth.slowdown, max(POINTS, SHARE * truth.slowdown)
        print(
            f"| {program.name} | {span(truth.slowdown, truth.interval)} "
            f"| {span(ours.slowdown, ours.interval)} "
            f"| {error * 100:+.1f}{' **miss**' * (abs(error) > allowed)} | {allowed * 100:.1f} "
            f"| {share * growth * 100:.1f} | {(share * growth - truth.slowdown) * 100:+.1f} |"
        )
        errors.append(abs(error))
        allowances.append(allowed)
        shares.append(share)
        truths.append(truth.slowdown)
        inside += bool(ours.interval and ours.interval[0] <= truth.slowdown <= ours.interval[1])

    def rule_error(factor: float) -> float:
        return median(abs(s * factor - t) for s, t in zip(shares, truths, strict=True))

    of_allowed = median(e / allowed for e, allowed in zip(errors, allowances, strict=True))
    of_rule = median(errors) / rule_error(growth)
    hindsight = min(rule_error(growth * step / 1000) for step in range(5000))
    print(
        f"\nPer cent of the baseline's time{', EMULATED' * runs['emulated'].any()}.",
        f"Median error: {median(errors) * 100:.1f} points.",
        f"Median of error over allowed: {of_allowed:.2f} (aim: at most 1).",
        f"The rule's median error: {rule_error(growth) * 100:.1f} points; "
        f"ours over it: {of_rule:.2f} (aim: under 0.5).",
        f"The rule with the one factor that suits these programs best: {hindsight * 100:.1f}.",
        f"Measured inside the predicted interval: {inside} of {len(errors)}.",
        sep="\n",
    )
    return 0 if of_allowed <= 1 and of_rule < 0.5 else 1


if __name__ == "__main__":
    sys.exit(judge(Path(sys.argv[1])))
