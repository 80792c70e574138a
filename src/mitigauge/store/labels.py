"""LABEL=SOURCE: gives a source's one configuration a new name, such as before or after."""

import os
from dataclasses import replace
from pathlib import Path

import polars as pl

from mitigauge.errors import InputError
from mitigauge.store.documents import Planned, PlannedConfiguration
from mitigauge.store.study import Study


def split_label(source: str) -> tuple[str | None, Path]:
    """A path that exists is never split, whatever it holds."""
    if os.path.exists(source):
        return None, Path(source)
    label, _, path = source.partition("=")
    path = os.path.expanduser(path)
    if label.strip() and os.path.exists(path):
        return label.strip(), Path(path)
    raise InputError(
        f"{source} does not exist. A source is a campaign folder or a CSV file, "
        "with LABEL= in front if you wish to name its configuration."
    )


def relabel(study: Study, label: str, path: Path) -> Study:
    found = study.runs.select("kernel", "configuration").unique().sort("configuration")
    if found.height != 1:
        names = ", ".join("/".join(filter(None, row)) for row in found.head(10).iter_rows())
        raise InputError(
            f"{label}={path}: a label names a source's one configuration, but this source has "
            f"{names or 'no runs of its own'}. Give it without a label."
        )
    # The kernel's name goes too, or a kernel update would keep the two sides apart.
    columns = {"configuration": pl.lit(label), "kernel": pl.lit(""), "plan_baseline": pl.lit("")}
    return replace(
        study,
        runs=study.runs.with_columns(**columns),
        records=tuple({**each, "configuration": label, "kernel": ""} for each in study.records),
        plans=tuple(_relabel_plan(plan, label) for plan in study.plans),
    )


def _relabel_plan(plan: Planned, label: str) -> Planned:
    only = [PlannedConfiguration(name=label, kernel="")] if plan["configurations"] else []
    return {**plan, "baseline": "", "configurations": only, "left_out": []}
