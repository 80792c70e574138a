"""Predicts an application's slowdown in each configuration, from its profile and a campaign."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from mitigauge.errors import InputError
from mitigauge.node.private import named
from mitigauge.predict.calibration import PAGE_BYTES, Calibration, calibrate
from mitigauge.predict.demand import Demands, demands
from mitigauge.predict.limits import for_its_cpu, in_baseline, limits, missing, other_cpu
from mitigauge.predict.model import Assumptions, estimate, working_set
from mitigauge.predict.profile.document import Profile, read_profile, unfinished
from mitigauge.predict.result import Forecast, NoteKind, Prediction, PredictionNote
from mitigauge.stats.caveats import EMULATED

#: Below this, the kernel's ticks are too few to split user from system time.
_SHORT_SECONDS = 0.1
_NOTICEABLE = 0.02


@dataclass(frozen=True)
class ProfiledApplication:
    path: str
    counted: Profile
    #: The same profile, unless the times are another's.
    timed: Profile
    demands: Demands


def read_application(
    path: str, timing_path: str | None = None, seconds: float | None = None
) -> ProfiledApplication:
    counted = read_profile(path)
    timing = read_profile(timing_path) if timing_path else None
    return ProfiledApplication(
        path, counted, timing or counted, demands(path, counted, timing, seconds)
    )


def predict(
    application: ProfiledApplication,
    runs: pl.DataFrame,
    baseline: str | None = None,
    working_set_bytes: float | None = None,
) -> Forecast:
    timed, asked = application.timed, application.demands
    pages = None if working_set_bytes is None else working_set_bytes / PAGE_BYTES
    every = for_its_cpu(timed, calibrate(runs, baseline))
    known = [each for each in every if not each.changes_process]
    refusals = [
        f"No prediction for {each.configuration}: it changes the process, and what that costs "
        "depends on the program's own code. It needs no reboot, so measure it: mitigauge try "
        f"--configuration {each.configuration} -- COMMAND"
        for each in every
        if each.changes_process
    ]
    if not known:
        raise InputError("\n".join(refusals))
    predictions = [_predict(timed, asked, each, known, Assumptions(pages=pages)) for each in known]
    emulated = any(each.emulated for each in predictions)
    warnings = [PredictionNote(NoteKind.EMULATED, EMULATED.text)] if emulated else []
    warnings += (PredictionNote(NoteKind.DISTURBED, text) for text in _disturbance(asked))
    warnings += (PredictionNote(NoteKind.PROFILE, text) for text in _doubts(application))
    warnings += (
        PredictionNote(NoteKind.CAMPAIGN, text) for text in (*refusals, *_left_out(runs, every))
    )
    return Forecast(
        named(application.counted["command"]), emulated, tuple(predictions), tuple(warnings)
    )


def _predict(
    timed: Profile,
    asked: Demands,
    known: Calibration,
    others: list[Calibration],
    assumed: Assumptions,
) -> Prediction:
    asked, notes = in_baseline(timed, asked, known, others)
    found = estimate(asked, known, assumed)
    demand = asked.likely[found.rank]
    pages = working_set(demand, known, assumed)
    unfounded = (
        missing(demand, known) or timed["emulated"] != known.emulated or asked.split_in_doubt
    )
    return Prediction(
        kernel=known.kernel,
        configuration=known.configuration,
        baseline=known.baseline,
        cpu=known.cpu,
        slowdown=found.slowdown,
        interval=None if unfounded else found.interval,
        worst_case=found.worst_case,
        terms=found.terms,
        working_set_bytes=round(pages * PAGE_BYTES),
        emulated=known.emulated or timed["emulated"],
        warnings=(
            *limits(demand, known, found, pages),
            *other_cpu(timed, known),
            *notes,
            *(PredictionNote(NoteKind.CAMPAIGN, caveat.text) for caveat in known.warnings),
        ),
    )


def _disturbance(asked: Demands) -> Iterator[str]:
    if asked.split_in_doubt:
        yield (
            "The elapsed time is yours, but its split into user, system and waiting time is that "
            "of the run under strace, so there is no interval. A --timing "
            "profile gives the true split."
        )
    elif asked.switches_in_doubt or asked.counting_share > _NOTICEABLE:
        by = " with strace" if asked.switches_in_doubt else ""
        yield (
            f"Counting{by} took about {asked.counting_share:.1%} of the run, which was taken out "
            "of its times. A --timing profile needs no such correction."
        )


def _doubts(application: ProfiledApplication) -> Iterator[str]:
    path, profile, timed = application.path, application.counted, application.timed
    yield from dict.fromkeys([*profile["warnings"], *timed["warnings"]])
    if code := profile["exit_code"] or timed["exit_code"]:
        yield f"The command exited with {code}, so it may not have done its usual work."
    if timed["command"] != profile["command"]:
        yield "The --timing profile is of another command. Check that the work is the same."
    if max(demand.busy_seconds for demand in application.demands.likely) < _SHORT_SECONDS:
        yield f"The run took under {_SHORT_SECONDS} s, too short to time well. Use a longer one."
    if later := unfinished(path):
        yield f"{path} is older than a launch that did not finish: {later}"


def _left_out(runs: pl.DataFrame, known: list[Calibration]) -> Iterator[str]:
    covered = {n for c in known for n in (c.configuration, c.baseline, f"{c.baseline}_copy")}
    if names := sorted(set(runs["configuration"].unique()) - covered):
        yield f"No prediction for {', '.join(names)}: there are no comparable runs of syscall."
