"""Reads campaigns and files into one Study. study.py documents the columns of its runs."""

import gc
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl

from mitigauge.errors import InputError
from mitigauge.node.schema import Record
from mitigauge.store.campaigns import read_campaign
from mitigauge.store.files import read_file
from mitigauge.store.labels import relabel, split_label
from mitigauge.store.merging import merge_runs
from mitigauge.store.study import COLUMNS, DEFAULT_BASELINES, Problem, Study

__all__ = ["COLUMNS", "Problem", "Study", "load"]


def load(paths: Iterable[str | os.PathLike[str]]) -> Study:
    """Each path is a campaign folder or a file, or LABEL=either to rename its configuration."""
    sources = dict.fromkeys(split_label(os.fspath(path)) for path in paths)
    studies: list[Study] = []
    own_boots: list[bool] = []
    seen_records: dict[str, Record] = {}
    seen_paths: dict[Path, str | None] = {}
    for label, path in sources:
        if path.resolve() in seen_paths:
            if seen_paths[path.resolve()] != label:
                raise InputError(f"{path} is given twice, under different labels. Give it once.")
            continue
        seen_paths[path.resolve()] = label
        with _no_collection():
            study = read_campaign(path, seen_records) if path.is_dir() else read_file(path)
        studies.append(relabel(study, label, path) if label else study)
        own_boots.append(not path.is_dir())
    if not studies:
        raise InputError("No source was given. Name a campaign folder or a CSV file.")
    study = studies[0] if len(studies) == 1 else _merge(studies, own_boots)
    labels = [label for label, _ in sources if label]
    if len(labels) == len(sources):
        baseline = next((name for name in DEFAULT_BASELINES if name in labels), labels[0])
        study = replace(study, runs=study.runs.with_columns(plan_baseline=pl.lit(baseline)))
    return study


@contextmanager
def _no_collection() -> Iterator[None]:
    """Parsed JSON has no cycles, and searching it for them costs more than parsing it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _merge(studies: list[Study], own_boots: list[bool]) -> Study:
    plans = {plan["id"] or id(plan): plan for study in studies for plan in study.plans}
    events = {repr(event): event for study in studies for event in study.events}
    records = (record for study in studies for record in study.records)
    runs, notes = merge_runs([study.runs for study in studies], own_boots)
    return Study(
        runs=runs,
        records=tuple(sorted(records, key=lambda record: record["started"])),
        plans=tuple(plans.values()),
        events=tuple(events.values()),
        problems=tuple(problem for study in studies for problem in study.problems),
        notes=(*(note for study in studies for note in study.notes), *notes),
        lost=tuple(text for study in studies for text in study.lost),
        imported=any(study.imported for study in studies),
    )
