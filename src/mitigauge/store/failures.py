"""Finds the measurements that failed and were never made good by a later job, or never tried."""

from collections.abc import Sequence
from enum import StrEnum

import polars as pl

from mitigauge.node.schema import Record
from mitigauge.store.study import Study, distinct

#: A kernel, a configuration and a benchmark.
Cell = tuple[str, str, str]
_JOB = ("campaign", "kernel", "configuration", "round", "check", "group")
#: Stands among an export's gaps, but does not keep it from passing.
_UNPROVED = "unproved"


class Gap(StrEnum):
    """What keeps a campaign from passing. An export has no records, so it names these."""

    FAILED = "failed"
    UNREADABLE = "unreadable"
    #: Also for another tool's results that were left out.
    UNTRIED = "untried"


def _exported_words(study: Study) -> list[str]:
    return " ".join(distinct(study.runs, "campaign_gaps")).lower().split()


def exported_gaps(study: Study) -> set[Gap]:
    words = _exported_words(study)
    return {gap for gap in Gap if gap in words}


def is_unproved(study: Study) -> bool:
    """Whether some runs are another tool's, read from its own file or from an export of that."""
    return study.imported or _UNPROVED in _exported_words(study)


def with_gaps(study: Study) -> pl.DataFrame:
    """The runs, each saying what the study lacks."""
    timed = study.runs.lazy().select("kernel", "configuration", "benchmark").unique()
    lacking = study.plans and untried(study, set(timed.collect().rows()))
    found = {
        Gap.FAILED: bool(failures(study.records)),
        Gap.UNREADABLE: any(problem.affects_runs for problem in study.problems),
        Gap.UNTRIED: bool(study.lost or lacking),
    }
    earlier = exported_gaps(study)
    words = [gap.value for gap in Gap if found[gap] or gap in earlier]
    words += [_UNPROVED] * is_unproved(study)
    return study.runs.with_columns(campaign_gaps=pl.lit(" ".join(words)))


def failures(records: Sequence[Record]) -> list[str]:
    """One sentence for each such job."""
    failed = [record for record in records if record["status"] in ("failed", "wrong_state")]
    if not failed:
        return []
    good: dict[str, set[str]] = {}
    for record in records:
        if record["status"] == "ok":
            good.setdefault(_job(record), set()).update(record["nodes"])
    # A good job on other nodes makes nothing good.
    lost = (r for r in failed if _job(r) not in good or r["nodes"].keys() - good[_job(r)])
    return list(dict.fromkeys(map(_describe, lost)))


def planned(study: Study) -> list[Cell]:
    return list(
        dict.fromkeys(
            (each["kernel"], each["name"], benchmark)
            for plan in study.plans
            for each in plan["configurations"]
            for benchmark in plan["benchmarks"]
        )
    )


def untried(study: Study, timed: set[Cell]) -> list[Cell]:
    """What a plan has and no record speaks of, not even as skipped or failed."""
    lacking = [each for each in planned(study) if each not in timed]
    tried = {
        (record["kernel"], record["configuration"], benchmark)
        for record in (study.records if lacking else ())
        for benchmark in record["benchmarks"] or [record["check"]]
    }
    return [each for each in lacking if each not in tried]


def _job(record: Record) -> str:
    return repr([record.get(key) for key in _JOB])


def _describe(record: Record) -> str:
    outcome = "failed" if record["status"] == "failed" else "found the wrong state"
    reason = (record["reason"] or "no reason was recorded").strip().partition("\n")[0]
    return (
        f"{record['check']} in {record['configuration']}, round {record['round']}, "
        f"{outcome}: {reason}"
    )
