"""Starts the harness for `mitigauge run`: for each attempt at a boot, and to prepare checks.

The harness runs in processes of its own, since ReFrame and the checks change whatever loads them.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel, Field

from mitigauge.campaign.architectures import architectures, prepared
from mitigauge.campaign.recovery import attempts
from mitigauge.campaign.session import Session, queue_of
from mitigauge.campaign.step import BootStep
from mitigauge.errors import InputError, MeasurementError
from mitigauge.jobs.queue import Queue
from mitigauge.node.slurm.drains import is_lost
from mitigauge.settings.site import Site
from mitigauge.store.folder import Folder

#: It names the file from which the harness reads its Assignment.
ASSIGNMENT_VARIABLE = "MITIGAUGE_ASSIGNMENT"
_PR_SET_PDEATHSIG = 1
_SHOW_SECONDS = 2


class Assignment(BaseModel):
    """What one process of the harness is to do."""

    step: BootStep
    #: For a site's own checks, the architecture of the step's nodes. It is None for shipped ones.
    architecture: str | None = None
    #: The files of the shipped checks in the step.
    files: list[Path] = []
    #: Whether to run the builds and fixtures of a site's checks, and measure nothing.
    is_preparing: bool = False
    #: The id of the process that starts it.
    parent: int = Field(default_factory=os.getpid)


def measure(session: Session, step: BootStep, until: float | None = None) -> None:
    """Measure a step, with every attempt that it needs. Raise TimeoutExpired at `until`."""
    folder, ordinary = session.folder, _ordinary(session)
    for attempt in attempts(session, step):
        before, log = {record.id for record in folder.records()}, Path()
        shipped = attempt.on(
            attempt.nodes, [name for name in attempt.units if name not in ordinary]
        )
        if shipped.units:
            checks = (c for c in session.campaign.checks if c.variants.keys() & shipped.units)
            files = list(dict.fromkeys(check.file for check in checks))
            log = _run_harness(session, Assignment(step=shipped, files=files), until)
        for architecture, nodes in architectures(folder).items() if ordinary else ():
            fit = set(nodes) - unfit_nodes(folder, session.queue, before)
            if (part := attempt.on(fit, ordinary)).units:
                log = _run_harness(session, Assignment(step=part, architecture=architecture), until)
        if len(folder.records()) == len(before) and not _has_lost_node(session, attempt):
            folder.require_space()
            raise MeasurementError(f"ReFrame ran no job. {_end_of(log)}")


def unfit_nodes(folder: Folder, queue: Queue, earlier: Collection[str]) -> set[str]:
    """Return the nodes that are lost, or wrongly booted by a record whose id is not in `earlier`.

    They get no more jobs in an attempt, since each job would reboot them again.
    """
    unfit = {node for each in folder.records() if each.id not in earlier for node in each.faults}
    if not folder.site.is_local:
        unfit |= {name for name, node in queue.retry(queue.health).items() if is_lost(node)}
    return unfit


def prepare_suite(session: Session) -> None:
    """Build a site's checks and run their fixtures, once for each architecture."""
    folder, names = session.folder, _ordinary(session)
    step = BootStep(round=0, label=folder.plan.labels[0], units={name: [] for name in names})
    for architecture in architectures(folder) if names else ():
        session.observer.stage(f"Preparing the site's checks for {architecture}")
        _run_harness(session, Assignment(step=step, architecture=architecture, is_preparing=True))
        found = prepared(folder, architecture)
        for name, why in found.obstacles.items():
            session.observer.say(f"{name} will not be measured on {architecture}: {why}")
        if found.unclear:
            tables = (asking_for_direction(check, names) for check, names in found.unclear.items())
            raise InputError(
                "Neither the reference nor the unit says whether more of these performance "
                'variables is better. Add this to the site file, with "higher", "lower" or '
                '"ignore" for each "?":\n' + "\n".join(tables)
            )


def asking_for_direction(check: str, variables: list[str]) -> str:
    """Return the lines for the site file that ask whether more of each variable is better."""
    keys = ", ".join(f'{json.dumps(name)} = "?"' for name in variables)
    return f"[reframe.check.{check}]\nbetter = {{ {keys} }}"


def _ordinary(session: Session) -> list[str]:
    """Return the planned benchmarks that come from a site's own ReFrame checks."""
    checks, planned = session.campaign.checks, set(session.folder.plan.benchmarks)
    return [name for c in checks if c.is_ordinary for name in c.variants if name in planned]


def _has_lost_node(session: Session, step: BootStep) -> bool:
    return not session.folder.site.is_local and bool(session.queue.unusable(step.nodes))


def _end_of(log: Path) -> str:
    if not log.is_file():
        return "Slurm had its nodes as lost."
    said = "\n  ".join(log.read_text(errors="replace").strip().splitlines()[-15:])
    return f"The end of {log}:\n  {said}"


def end_with_parent(site: Site, parent: int) -> None:
    """Have the calling harness end with mitigauge, so that it cannot go on submitting jobs."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(_ending_signal(site)))
    if os.getppid() != parent:
        raise SystemExit(1)


def _ending_signal(site: Site) -> int:
    """Return the signal that ends the harness. It ends a local job, and leaves Slurm's to run."""
    return signal.SIGTERM if site.is_local else signal.SIGKILL


def _next_output(session: Session, pipe: int) -> bytes:
    """Sleep until the harness prints something, and return that.

    Where configurations take turns it also wakes to show progress, which costs each the same.
    """
    takes_turns = session.folder.plan.only_takes_turns
    while takes_turns and not select.select([pipe], [], [], _SHOW_SECONDS)[0]:
        session.show_turns()
    return os.read(pipe, 1 << 16)


def _run_harness(session: Session, assignment: Assignment, until: float | None = None) -> Path:
    """Have the harness carry out an assignment, and return its log.

    With no Slurm this sleeps on the harness's output, which comes only between jobs.
    """
    folder = session.folder
    logs = folder.work / "steps"
    logs.mkdir(exist_ok=True)
    file = logs / f"{len(list(logs.glob('*.json'))) + 1:03}.json"
    file.write_text(assignment.model_dump_json())
    env = {key: value for key, value in os.environ.items() if not key.startswith("RFM_")}
    env |= {
        "MITIGAUGE_SITE": session.campaign.site_file or "",
        "MITIGAUGE_OUTPUT": str(folder.path),
        ASSIGNMENT_VARIABLE: str(file),
    }
    with file.with_suffix(".log").open("wb", buffering=0) as log:
        child = subprocess.Popen(
            [sys.executable, "-m", "mitigauge.harness"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if folder.site.is_local else log,
            stderr=subprocess.STDOUT,
            cwd=logs,
            env=env,
            start_new_session=True,
        )
        try:
            while child.stdout and (said := _next_output(session, child.stdout.fileno())):
                log.write(said)
                session.tell_news()
            child.wait(None if until is None else max(0, until - time.time()))
        finally:
            child.send_signal(_ending_signal(folder.site))
            child.communicate()
    if not folder.site.is_local:
        # Should the harness have ended before its jobs, they must not be submitted a second time.
        queue = queue_of(folder)
        queue.wait(queue.unfinished())
    # A shipped check that is left with no record is simply part of the next attempt.
    if child.returncode and assignment.architecture:
        folder.require_space()
        action = "prepare" if assignment.is_preparing else "measure"
        ending = _end_of(Path(log.name))
        raise MeasurementError(f"ReFrame could not {action} the site's checks. {ending}")
    return Path(log.name)
