"""Finds the campaign that this process works for. That changes no file and no node."""

import contextlib
import os
import re
import shlex
import sys
from functools import cache
from pathlib import Path
from typing import NoReturn

from reframe.core.runtime import runtime

from mitigauge.campaign import opening
from mitigauge.campaign.launch import ASSIGNMENT_VARIABLE, Assignment
from mitigauge.campaign.planning import RunOptions
from mitigauge.errors import InputError, MitigaugeError
from mitigauge.harness import internals
from mitigauge.paths import DATA
from mitigauge.settings.site import load_site
from mitigauge.store.folder import Folder
from mitigauge.store.plan import read_plan

SYSTEM = "mitigauge"


def complain(error: MitigaugeError | OSError) -> int:
    """Print an error, and return its exit code."""
    print(f"mitigauge: {error}", file=sys.stderr, flush=True)
    return error.exit_code if isinstance(error, MitigaugeError) else InputError.exit_code


def give_up(error: MitigaugeError | OSError) -> NoReturn:
    internals.exit_now(complain(error))


@cache
def assignment() -> Assignment | None:
    """Return what `mitigauge run` started this process for, or None in any other process."""
    # It is taken out, so that no job inherits it.
    file = os.environ.pop(ASSIGNMENT_VARIABLE, None)
    return Assignment.model_validate_json(Path(file).read_bytes()) if file else None


def has_campaign() -> bool:
    """Return False where mitigauge imports the checks only to list them."""
    return internals.is_reframe() or assignment() is not None


def run_options() -> RunOptions:
    """Read the variables that stand for the options of `mitigauge run` in the bare command."""

    def words(name: str) -> tuple[str, ...]:
        return tuple(os.environ.get(name, "").replace(",", " ").split())

    return RunOptions(
        site=os.environ.get("MITIGAUGE_SITE") or None,
        protocol=os.environ.get("MITIGAUGE_PROTOCOL") or None,
        benchmarks=words("MITIGAUGE_BENCHMARKS"),
        configurations=words("MITIGAUGE_CONFIGURATIONS"),
    )


@cache
def folder() -> Folder:
    options, output = run_options(), os.environ.get("MITIGAUGE_OUTPUT", "")
    try:
        with contextlib.chdir(internals.started_in()):
            if assignment():
                return Folder(Path(output), load_site(options.site), read_plan(Path(output)))
            return opening.one_more_round(options, Path(output) if output else None)
    except (MitigaugeError, OSError) as error:
        give_up(error)


def partitions() -> dict[str, str]:
    """Return the label of the configuration that each partition stands for."""
    labels = [given.step.label] if (given := assignment()) else folder().plan.leading_labels
    return {re.sub(r"[^\w-]|^(?=\d)", "_", label): label for label in labels}


def label_of(partition: str) -> str:
    """Return a partition's configuration. Under other settings than ours there is only one."""
    return partitions().get(partition) or next(iter(partitions().values()))


def require_own_settings() -> None:
    """End the process if a site is named and ReFrame has other settings than mitigauge's."""
    if folder().plan.site_file and runtime().system.name != SYSTEM:
        give_up(
            InputError(
                "MITIGAUGE_SITE is set, but ReFrame is not using mitigauge's settings, and "
                "would measure this machine.\n  Activate .venv, or add: "
                f"-C {shlex.quote(str(DATA / 'reframe_settings.py'))}"
            )
        )


def feature_of(label: str) -> str | None:
    """Return the Slurm feature that a configuration's partition asks for."""
    if given := assignment():
        return given.step.feature
    return None if folder().is_manual else folder().booted(label).features[0]
