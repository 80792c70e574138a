"""Gives the answer in one plain sentence, which also names whatever is missing."""

from dataclasses import dataclass

from mitigauge.report import wording
from mitigauge.report.content import attribution, campaigns, certainty
from mitigauge.report.content.gaps import GapEntry, GapKind
from mitigauge.report.view import View, configuration_of
from mitigauge.settings.mitigations import ALL_OFF
from mitigauge.stats.result import Comparison, Kind, Lack, Verdict
from mitigauge.store.gaps import exported_gaps


@dataclass(frozen=True)
class Answer:
    #: The verdict, or "none" when nothing was compared.
    tone: str
    label: str
    sentence: str


def answer(view: View, found: list[GapEntry]) -> Answer:
    rows = [row for row in view.comparisons if not row.is_copy]
    verdict = view.result.verdict
    tone, label = verdict.value, verdict.value.capitalize()
    gives_verdict = False
    if view.result.baseline == ALL_OFF and (clause := attribution.clause(view)):
        tone, label = "none", "Attribution"
    elif not rows:
        tone, label, clause = "none", "No comparison", _nothing_compared(view)
    else:
        wordings = {Verdict.SLOWER: _slower, Verdict.OK: _ok, Verdict.INCONCLUSIVE: _undecided}
        clause = wordings[verdict](view, rows)
        gives_verdict = True
    if verdict is not Verdict.OK and (lacking := _lacking(view, found)):
        is_ok_so_far = gives_verdict and all(row.verdict is Verdict.OK for row in rows)
        clause += f"; but {lacking}" if is_ok_so_far else f"; {lacking}"
    if gives_verdict and verdict is Verdict.OK and view.result.left_out:
        clause += "; what cannot apply here was left out, and is listed"
    if verdict is Verdict.SLOWER and view.result.warns(Kind.SAME_STATE):
        clause += "; note that the two sides of a comparison showed the same state"
    if view.result.warns(Kind.NOT_VERIFIED):
        clause += "; the BIOS setting itself was not verified"
    if view.result.emulated:
        return Answer(tone, label, f"On emulated timings, {clause}.")
    return Answer(tone, label, f"{clause[0].upper()}{clause[1:]}.")


def _nothing_compared(view: View) -> str:
    if not view.timings:
        return "nothing was measured"
    if len(view.configurations) == 1:
        only = view.label(view.configurations[0])
        return f"only {only} was measured, so there is no slowdown to give"
    if view.comparisons:
        return f"only {view.result.baseline} and its copy were compared, which shows the noise"
    return f"no benchmark could be compared with {view.result.baseline}"


def _versus(view: View, config: str) -> str:
    if (view.result.baseline, config) == ("before", "after"):
        return "after the update than before it"
    return f"under {config} than under {view.result.baseline}"


def _cost(view: View, row: Comparison) -> str:
    ends = " and ".join(wording.percent(end, "-") for end in row.interval or ())
    return (
        f"{view.subject(row)} takes {wording.percent(row.slowdown, '-')} longer "
        f"{_versus(view, view.label(configuration_of(row)))} (between {ends})"
    )


def _slower(view: View, rows: list[Comparison]) -> str:
    slower = [row for row in rows if row.verdict == Verdict.SLOWER]
    worst = max(slower, key=lambda row: (row.confirmed, row.slowdown))
    limit = f"the {wording.tolerance(view.result.tolerance)} tolerance"
    if len(rows) == 1:
        return f"the benchmark {_cost(view, worst)}, which is past {limit}"
    undecided = sum(row.verdict == Verdict.INCONCLUSIVE for row in rows)
    return (
        f"{len(slower)} of {len(rows)} comparisons {'is' if len(slower) == 1 else 'are'} past "
        f"{limit}{f', with {undecided} undecided' if undecided else ''}: "
        f"{'at worst, ' if len(slower) > 1 else ''}{_cost(view, worst)}"
    )


def _subjects(view: View, rows: list[Comparison]) -> tuple[list[str], str]:
    configs = list(dict.fromkeys(view.label(configuration_of(row)) for row in rows))
    under = wording.listing(configs, last="or")
    if len(configs) > 2:
        under = f"any of {len(configs)} configurations"
    limit = wording.tolerance(view.result.tolerance)
    claim = f"more than {limit} slower {_versus(view, under)}"
    return list(dict.fromkeys(row.benchmark for row in rows)), claim


def _ok(view: View, rows: list[Comparison]) -> str:
    benchmarks, claim = _subjects(view, rows)
    if len(benchmarks) == 1:
        return f"the benchmark {benchmarks[0]} is not {claim}"
    return f"none of the {len(benchmarks)} benchmarks compared is {claim}"


def _undecided(view: View, rows: list[Comparison]) -> str:
    unsettled = [row for row in rows if row.verdict != Verdict.OK]
    if not unsettled:
        return _ok(view, rows)
    benchmarks, claim = _subjects(view, unsettled)
    what = wording.listing(benchmarks, last="or")
    if len(benchmarks) > 3:
        what = f"any of {len(benchmarks)} benchmarks"
    if doubts := [clause for row in unsettled for clause in certainty.doubt_clauses(row)]:
        return f"the data cannot rule out that {what} is {claim}: {doubts[0]}"
    worst = max(unsettled, key=lambda row: row.slowdown)
    which = "so far at worst" if len(unsettled) > 1 else "so far"
    so_far = f" ({which} {wording.percent(worst.slowdown)})"
    if worst.warns(Kind.ABORTED_RUNS, Kind.CHECK_UNITS, Kind.TYPICAL_RUN_MOVED):
        so_far = ""
    return f"the data cannot yet tell whether {what} is {claim}{so_far}: {_advice(unsettled)}"


def _advice(rows: list[Comparison]) -> str:
    if all(row.trials for row in rows):
        return _advice_on_trials(rows)
    if needed := [row.boots_needed for row in rows if row.boots_needed and row.interval]:
        times = wording.count(max(needed), "more time")
        if min(needed) < max(needed):
            times = f"{min(needed)} to {times}"
        rest = "" if len(needed) == len(rows) else f" to decide {len(needed)} of {len(rows)} rows"
        return f"boot each node about {times} in each configuration{rest}"
    if first := max(row.boots_needed or 0 for row in rows):
        return f"one boot gives no interval, so start with {first} more in each configuration"
    if any(row.warns(Kind.TYPICAL_RUN_MOVED) for row in rows):
        return "the typical run and the fastest moved differently, so see the notes"
    if any(row.warns(Kind.NOT_AFTER_CORRECTION) for row in rows):
        return "what was seen could still be chance, so run at least one more round"
    if any(row.interval is None for row in rows):
        return "these timings give no interval, and the notes say what to do"
    if open_rows := [row for row in rows if not row.needs_nodes]:
        return f"that is {certainty.imprecision(open_rows[0])} to say how many boots would decide"
    return "the nodes differ too much for more boots to decide it, so measure more nodes"


def _advice_on_trials(rows: list[Comparison]) -> str:
    if times := [1 + r.trials_needed / r.trials for r in rows if r.trials_needed and r.trials]:
        rest = "" if len(times) == len(rows) else f" to decide {len(times)} of {len(rows)} rows"
        return f"measure for about {max(times):.2g} times as long{rest}"
    if all(row.needs_nodes for row in rows):
        return "the nodes differ too much for more trials to decide it, so measure more nodes"
    if close := [row for row in rows if {Lack.TOO_NOISY, Lack.TOO_NEAR} & set(row.lacks)]:
        return f"that is {certainty.imprecision(close[0])} to say how much time would decide"
    return "measure for longer"


def _lacking(view: View, found: list[GapEntry]) -> str:
    clauses = []
    needed = {b for each in view.result.left_out if each.withholds_ok for b in each.benchmarks}
    said: set[str] = set()
    for kinds, one, several in (
        ((GapKind.FAILED, GapKind.WRONG_STATE), "had failed jobs", "had failed jobs"),
        ((GapKind.MISSING,), "is missing measurements", "are missing measurements"),
        ((GapKind.SKIPPED, GapKind.LEFT_OUT), "was skipped", "were skipped"),
    ):
        touched = dict.fromkeys(b for gap in found if gap.kind in kinds for b in gap.benchmarks)
        if GapKind.SKIPPED in kinds:
            touched = dict.fromkeys(name for name in touched if name in needed)
        if names := [name for name in touched if name not in said]:
            said.update(names)
            what = wording.listing(names) if len(names) < 3 else f"{len(names)} benchmarks"
            clauses.append(f"{what} {one if len(names) == 1 else several}")
    if view.result.warns(Kind.NODES_MISSING) and Lack.NODES not in view.result.lacks:
        clauses.append(certainty.DOUBTS[Lack.NODES])
    if view.result.warns(Kind.NOT_RESTORED):
        clauses.append("not every node is verified back in production")
    if exported_gaps(view.study):
        clauses.append("an exported campaign was incomplete")
    is_uncompared = view.result.uncompared or view.result.warns(Kind.NOT_MEASURED)
    if view.comparisons and not clauses and is_uncompared:
        clauses.append("not everything could be compared (see the warnings)")
    if unread := sum(problem.affects_runs for problem in view.study.problems):
        clauses.append(f"{wording.count(unread, 'file')} could not be read")
    if absent := len(set(campaigns.left_out(view))):
        clauses.append(f"{wording.count(absent, 'node')} had to be left out")
    return wording.listing(clauses)
