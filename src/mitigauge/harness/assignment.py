"""What this ReFrame process is to measure, from its environment. Reading it touches nothing."""

import contextlib
import os
import re
import secrets
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NoReturn

from mitigauge.errors import InputError, MitigaugeError
from mitigauge.harness import internals
from mitigauge.plan import layout
from mitigauge.plan.draft import Wishes, booted, draft
from mitigauge.plan.folder import Folder, default_output, holds_campaign, read_plan
from mitigauge.plan.orders import Step
from mitigauge.plan.plan import Plan, Side
from mitigauge.settings.site import Site, load_site

SYSTEM = "mitigauge"


@dataclass(frozen=True)
class Assignment:
    folder: Folder
    #: From `mitigauge run`. Without it this is the bare command, which does one whole round.
    step: Step | None
    words: tuple[str, ...]
    #: ReFrame's stage, output and logs.
    prefix: Path

    @property
    def site(self) -> Site:
        return self.folder.site

    @property
    def partitions(self) -> dict[str, Side]:
        plan = self.folder.plan
        sides = [plan.side(self.step.label)] if self.step else plan.configurations
        return {re.sub(r"[^\w-]|^(?=\d)", "_", side.label): side for side in sides}

    @property
    def groups(self) -> int:
        plan = self.folder.plan
        return len(layout.groups(plan.nodes, self.site.slurm.nodes_per_job, plan.controls))

    def feature(self, side: Side) -> str | None:
        if self.step:
            return self.step.feature
        features = booted(self.site, side).features
        return features[0] if features and self.site.reboots else None


def complain(error: MitigaugeError | OSError) -> int:
    """Returns the exit code."""
    print(f"mitigauge: {error}", file=sys.stderr, flush=True)
    return error.exit_code if isinstance(error, MitigaugeError) else InputError.exit_code


def give_up(error: MitigaugeError | OSError) -> NoReturn:
    internals.exit_now(complain(error))


@cache
def assignment() -> Assignment:
    try:
        return _read()
    except (MitigaugeError, OSError) as error:
        give_up(error)


def _words(name: str) -> tuple[str, ...]:
    return tuple(os.environ.get(name, "").replace(",", " ").split())


def _read() -> Assignment:
    with contextlib.chdir(internals.started_in()):
        name = os.environ.get("MITIGAUGE_SITE") or None
        site = load_site(name)
        path = Path(os.environ.get("MITIGAUGE_OUTPUT") or default_output(site)).absolute()
        step, words = None, _words("MITIGAUGE_BENCHMARKS")
        if file := os.environ.get("MITIGAUGE_STEP"):
            step, plan = Step.model_validate_json(Path(file).read_bytes()), read_plan(path)
        else:
            plan = _plan(site, name, path, words)
    folder = Folder(path, site, plan)
    return Assignment(folder, step, words, folder.work / "reframe" / secrets.token_hex(4))


def _plan(site: Site, name: str | None, path: Path, words: tuple[str, ...]) -> Plan:
    wishes = Wishes(
        site=name,
        protocol=os.environ.get("MITIGAUGE_PROTOCOL") or None,
        benchmarks=words,
        configurations=_words("MITIGAUGE_CONFIGURATIONS"),
        rounds=1,
        shuffle=False,
    )
    plan = draft(site, wishes, [])
    if not holds_campaign(path):
        return plan
    earlier = read_plan(path)
    for key in ("site", "protocol", "nodes", "configurations"):
        if getattr(earlier, key) != getattr(plan, key):
            raise InputError(
                f"{path} holds a campaign that differs in its {key}, so this round cannot join it. "
                "Set MITIGAUGE_OUTPUT to a new folder."
            )
    more = {"rounds": earlier.rounds + 1, "order": earlier.order + plan.order}
    return earlier.model_copy(update=more)
