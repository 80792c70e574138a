"""Reads campaigns and CSV files into one Study. study.py documents the columns of its runs."""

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
from mitigauge.store.csv.reader import read_csv
from mitigauge.store.labels import relabel, split_label
from mitigauge.store.study import BOOT_ID, COLUMNS, DEFAULT_BASELINES, UNNAMED, Problem, Study

__all__ = ["COLUMNS", "Problem", "Study", "load"]

_BOOT = ("kernel", "configuration", "benchmark", "node", "boot")
_RUN = (*_BOOT, "seconds")


def load(paths: Iterable[str | os.PathLike[str]]) -> Study:
    """Each path is a campaign folder or a CSV file, or LABEL=either to rename its configuration."""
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
            study = read_campaign(path, seen_records) if path.is_dir() else Study(read_csv(path))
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
    return Study(
        runs=_merge_runs([study.runs for study in studies], own_boots),
        records=tuple(sorted(records, key=lambda record: record["started"])),
        plans=tuple(plans.values()),
        events=tuple(events.values()),
        problems=tuple(problem for study in studies for problem in study.problems),
        notes=tuple(note for study in studies for note in study.notes),
    )


def _merge_runs(frames: list[pl.DataFrame], own_boots: list[bool]) -> pl.DataFrame:
    """Counts a copy or an export of another source once, and keeps apart boots that only share a
    label: boot "1" of one CSV file is not boot "1" of the next."""
    boot = pl.col("boot")
    is_real = boot.str.contains(BOOT_ID)
    kept: list[pl.DataFrame] = []
    real = frames[0].select(_RUN).clear()
    seen = pl.Series(dtype=pl.UInt64)
    for frame, has_own_boots in zip(frames, own_boots, strict=True):
        # Boots with the very same names and times as earlier ones are copies. One may be chance.
        prints = frame.select(pl.struct(_RUN).hash().sum().over(_BOOT)).to_series()
        is_copy = prints.is_in(seen.implode())
        if is_copy.all() or prints.filter(is_copy).n_unique() > 1:
            frame = frame.filter(~is_copy)
        seen = pl.concat([seen, prints.unique()])
        if not real.is_empty():
            frame = frame.join(real, on=_RUN, how="anti", maintain_order="left")
        real = pl.concat([real, frame.select(_RUN).filter(is_real)])
        if has_own_boots and kept:
            marked = boot + f" (source {len(kept) + 1})"
            frame = frame.with_columns(
                pl.when(is_real | (boot == UNNAMED)).then(boot).otherwise(marked)
            )
        # Round 1 of one source is not round 1 of the next either.
        earlier = max((part.select(pl.max("round")).item() or 0 for part in kept), default=0)
        kept.append(frame.with_columns(pl.col("round") + earlier) if earlier else frame)
    return pl.concat(kept)
