"""For `mitigauge run`: starts ReFrame on each attempt at a boot, and to prepare a site's checks."""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

from mitigauge.campaign.architectures import architectures, prepared
from mitigauge.campaign.recovery import attempts
from mitigauge.campaign.session import Session, queue_of
from mitigauge.campaign.step import BootStep
from mitigauge.errors import InputError, MeasurementError
from mitigauge.paths import DATA
from mitigauge.settings.site import Site

_PR_SET_PDEATHSIG = 1
_SHOW_SECONDS = 2


def measure(session: Session, step: BootStep, until: float | None = None) -> None:
    """Raises TimeoutExpired at `until`."""
    folder, ordinary = session.folder, _ordinary(session)
    for attempt in attempts(session, step):
        before, log = {record.id for record in folder.records()}, Path()
        shipped = attempt.on(
            attempt.nodes, [name for name in attempt.units if name not in ordinary]
        )
        if shipped.units:
            log = _run_reframe(session, shipped, until)
        for architecture, nodes in architectures(folder).items():
            # A job would reboot a wrongly booted node once more.
            wrong = {node for r in folder.records() if r.id not in before for node in r.faults}
            if (part := attempt.on(set(nodes) - wrong, ordinary)).units:
                log = _run_suite(session, part, "measure", architecture, until)
        if len(folder.records()) == len(before) and not _has_lost_node(session, attempt):
            folder.require_space()
            raise MeasurementError(f"ReFrame ran no job. {_end_of(log)}")


def prepare_suite(session: Session) -> None:
    """Builds a site's checks and runs their fixtures, once for each architecture."""
    folder, names = session.folder, _ordinary(session)
    step = BootStep(round=0, label=folder.plan.labels[0], units={name: [] for name in names})
    for architecture in architectures(folder) if names else ():
        session.observer.stage(f"Preparing the site's checks for {architecture}")
        _run_suite(session, step, "prepare", architecture, None)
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
    keys = ", ".join(f'{json.dumps(name)} = "?"' for name in variables)
    return f"[reframe.check.{check}]\nbetter = {{ {keys} }}"


def _ordinary(session: Session) -> list[str]:
    checks, planned = session.campaign.checks, set(session.folder.plan.benchmarks)
    return [name for c in checks if c.is_ordinary for name in c.variants if name in planned]


def _has_lost_node(session: Session, step: BootStep) -> bool:
    return not session.folder.site.is_local and bool(session.queue.unusable(step.nodes))


def _end_of(log: Path) -> str:
    said = "\n  ".join(log.read_text(errors="replace").strip().splitlines()[-15:])
    return f"The end of {log}:\n  {said}"


def end_with_parent(site: Site) -> None:
    """Called in ReFrame, which must not go on submitting once mitigauge has been killed."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(_ending_signal(site)))
    if os.getppid() != int(os.environ["MITIGAUGE_PARENT"]):
        raise SystemExit(1)


def _ending_signal(site: Site) -> int:
    """Slurm's jobs write their own records, so they are left to finish; local ones are ended."""
    return signal.SIGTERM if site.is_local else signal.SIGKILL


def _run_reframe(session: Session, step: BootStep, until: float | None) -> Path:
    checks = session.campaign.checks
    files = dict.fromkeys(check.file for check in checks if check.variants.keys() & step.units)
    command = ["-c", "from reframe.frontend.cli import main; main()"]
    command += ["-C", str(DATA / "reframe_settings.py"), "--system=mitigauge", "--nocolor", "-r"]
    command += [f"--checkpath={file}" for file in files]
    return _run_python(session, step, command, {}, until)[0]


def _run_suite(
    session: Session, step: BootStep, action: str, architecture: str, until: float | None
) -> Path:
    variables = {"MITIGAUGE_ACTION": action, "MITIGAUGE_ARCHITECTURE": architecture}
    log, code = _run_python(session, step, ["-m", "mitigauge.harness.suite"], variables, until)
    if code:
        session.folder.require_space()
        raise MeasurementError(f"ReFrame could not {action} the site's checks. {_end_of(log)}")
    return log


def _next_output(session: Session, pipe: int) -> bytes:
    """Sleep until ReFrame says something. Only turns bear waking: it costs each side the same."""
    takes_turns = session.folder.plan.only_takes_turns
    while takes_turns and not select.select([pipe], [], [], _SHOW_SECONDS)[0]:
        session.show_turns()
    return os.read(pipe, 1 << 16)


def _run_python(
    session: Session,
    step: BootStep,
    arguments: list[str],
    variables: dict[str, str],
    until: float | None,
) -> tuple[Path, int]:
    """Its log and exit code. With no Slurm this sleeps on its output, which comes between jobs."""
    folder = session.folder
    logs = folder.work / "steps"
    logs.mkdir(exist_ok=True)
    step_file = logs / f"{len(list(logs.glob('*.json'))) + 1:03}.json"
    step_file.write_text(step.model_dump_json())
    env = {key: value for key, value in os.environ.items() if not key.startswith("RFM_")}
    env |= variables | {
        "MITIGAUGE_SITE": session.campaign.site_file or "",
        "MITIGAUGE_OUTPUT": str(folder.path),
        "MITIGAUGE_STEP": str(step_file),
        "MITIGAUGE_PARENT": str(os.getpid()),
    }
    with step_file.with_suffix(".log").open("wb", buffering=0) as log:
        child = subprocess.Popen(
            [sys.executable, *arguments],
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
        # Should ReFrame have ended before its jobs, they must not be submitted a second time.
        queue = queue_of(folder)
        queue.wait(queue.unfinished())
    return Path(log.name), child.returncode
