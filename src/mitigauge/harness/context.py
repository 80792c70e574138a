"""The campaign that this ReFrame process works for. Reading it touches nothing."""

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
from mitigauge.campaign.planning import RunOptions
from mitigauge.campaign.step import BootStep
from mitigauge.errors import InputError, MitigaugeError
from mitigauge.harness import internals
from mitigauge.paths import DATA
from mitigauge.settings.site import load_site
from mitigauge.store.folder import Folder
from mitigauge.store.plan import read_plan

SYSTEM = "mitigauge"


def complain(error: MitigaugeError | OSError) -> int:
    """Returns the exit code."""
    print(f"mitigauge: {error}", file=sys.stderr, flush=True)
    return error.exit_code if isinstance(error, MitigaugeError) else InputError.exit_code


def give_up(error: MitigaugeError | OSError) -> NoReturn:
    internals.exit_now(complain(error))


@cache
def given_step() -> BootStep | None:
    """From `mitigauge run`. Without it this is the bare command, which does one whole round."""
    file = os.environ.get("MITIGAUGE_STEP")
    return BootStep.model_validate_json(Path(file).read_bytes()) if file else None


def run_options() -> RunOptions:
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
            if given_step():
                return Folder(Path(output), load_site(options.site), read_plan(Path(output)))
            return opening.one_more_round(options, Path(output) if output else None)
    except (MitigaugeError, OSError) as error:
        give_up(error)


def partitions() -> dict[str, str]:
    """The label of the configuration that each partition stands for."""
    labels = [step.label] if (step := given_step()) else folder().plan.leading_labels
    return {re.sub(r"[^\w-]|^(?=\d)", "_", label): label for label in labels}


def label_of(partition: str) -> str:
    """Under another's settings there is one configuration, whatever the partition."""
    return partitions().get(partition) or next(iter(partitions().values()))


def require_own_settings() -> None:
    if folder().plan.site_file and runtime().system.name != SYSTEM:
        give_up(
            InputError(
                "MITIGAUGE_SITE is set, but ReFrame is not using mitigauge's settings, and "
                "would measure this machine.\n  Activate .venv, or add: "
                f"-C {shlex.quote(str(DATA / 'reframe_settings.py'))}"
            )
        )


def feature_of(label: str) -> str | None:
    """The one that its partition asks for."""
    if step := given_step():
        return step.feature
    return None if folder().is_manual else folder().booted(label).features[0]
