"""Says so when a campaign did not do all that it planned."""

from collections import Counter
from typing import TYPE_CHECKING

from mitigauge.report import wording
from mitigauge.report.view import View, configuration_of
from mitigauge.stats.compare import compare
from mitigauge.stats.sequential import decided
from mitigauge.store.records import by_asked_name, counted

if TYPE_CHECKING:
    from mitigauge.store.plan import Plan


def unfinished(view: View) -> list[str]:
    """One notice for each such campaign."""
    notices = []
    stops = [e for e in view.study.events if e["event"] in ("stopped", "resumed", "step")]
    for plan in view.study.plans:
        done, planned = _progress(view, plan)
        if done < planned:
            several = len(view.study.plans) > 1
            name = f"Campaign {plan.id}" if several else "This campaign"
            # The journal's lines do not name their campaign.
            was_stopped = stops and stops[-1]["event"] == "stopped" and not several
            notices.append(
                f"{name} has not run to its end: it has "
                f"{done:,} of {wording.count(planned, 'planned measurement')}. "
                + (f"{stops[-1]['text']} " if was_stopped else "")
                + "To finish it, run: mitigauge run --resume FOLDER"
            )
    return notices


def _progress(view: View, plan: "Plan") -> tuple[int, int]:
    """A measurement is one benchmark in one configuration and round. A skipped one is done."""
    done = set()
    for record in (each for each in view.study.records if each["campaign"] == plan.id):
        names = {m["benchmark"] for m in counted(record)}
        names |= {m["benchmark"] for m in record["measurements"] if m["status"] == "skipped"}
        if record["status"] in ("ok", "skipped"):
            names.update(record["benchmarks"] or [record["check"]])
        boot = record["round"] or 0, configuration_of(record)
        done |= {(*boot, name) for name in names.intersection(plan.benchmarks)}
    boots = list(map(len, plan.order)) or [len(plan.configurations)] * (plan.rounds or 1)
    last = dict.fromkeys(plan.benchmarks, len(boots))
    if plan.until_decided:
        result = view.result
        if result.tolerance != plan.tolerance and result.comparisons:
            result = compare(view.study.runs, result.baseline, plan.tolerance)
        is_in = by_asked_name(view.study.records, decided(result, len(plan.configurations)))
        reached = {name: number for number, _, name in sorted(done)}
        # A benchmark that is always skipped ends with the others.
        is_over = bool(is_in) and all(is_in.values())
        last |= {name: number for name, number in reached.items() if is_in.get(name, is_over)}
    absent = Counter(each.benchmark for each in plan.left_out)
    return len(done), sum(sum(boots[:n]) - n * absent[name] for name, n in last.items())
