"""For `mitigauge run`: starts a ReFrame on each attempt at a boot."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from mitigauge.campaign.recovery import attempts
from mitigauge.campaign.session import Session, queue_of
from mitigauge.errors import MeasurementError
from mitigauge.paths import DATA
from mitigauge.plan.step import BootStep
from mitigauge.settings.site import Site

_PR_SET_PDEATHSIG = 1


def measure(session: Session, step: BootStep, until: float | None = None) -> None:
    """Raises TimeoutExpired at `until`."""
    folder = session.folder
    for attempt in attempts(session, step):
        before = len(folder.records())
        log = _run_reframe(session, attempt, until)
        if not folder.site.is_local:
            # Should ReFrame have ended before its jobs, they must not be submitted a second time.
            queue = queue_of(folder)
            queue.wait(queue.unfinished())
        if len(folder.records()) == before:
            folder.require_space()
            said = "\n  ".join(log.read_text(errors="replace").strip().splitlines()[-15:])
            raise MeasurementError(f"ReFrame ran no job. The end of {log}:\n  {said}")


def end_with_parent(site: Site) -> None:
    """Called in ReFrame, which must not go on submitting once mitigauge has been killed."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(_ending_signal(site)))
    if os.getppid() != int(os.environ["MITIGAUGE_PARENT"]):
        raise SystemExit(1)


def _ending_signal(site: Site) -> int:
    """Slurm's jobs write their own records, so they are left to finish; local ones are ended."""
    return signal.SIGTERM if site.is_local else signal.SIGKILL


def _run_reframe(session: Session, step: BootStep, until: float | None) -> Path:
    """Returns its log. With no Slurm this sleeps on its output, which comes only between jobs."""
    folder, checks = session.folder, session.campaign.checks
    logs = folder.work / "steps"
    logs.mkdir(exist_ok=True)
    step_file = logs / f"{len(list(logs.glob('*.json'))) + 1:03}.json"
    step_file.write_text(step.model_dump_json())
    env = {key: value for key, value in os.environ.items() if not key.startswith("RFM_")}
    env |= {
        "MITIGAUGE_SITE": session.campaign.site_file or "",
        "MITIGAUGE_OUTPUT": str(folder.path),
        "MITIGAUGE_STEP": str(step_file),
        "MITIGAUGE_PARENT": str(os.getpid()),
    }
    files = dict.fromkeys(check.file for check in checks if check.variants.keys() & step.units)
    command = [sys.executable, "-c", "from reframe.frontend.cli import main; main()"]
    command += ["-C", str(DATA / "reframe_settings.py"), "--system=mitigauge", "--nocolor", "-r"]
    command += [f"--checkpath={file}" for file in files]
    with step_file.with_suffix(".log").open("wb", buffering=0) as log:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if folder.site.is_local else log,
            stderr=subprocess.STDOUT,
            cwd=logs,
            env=env,
            start_new_session=True,
        )
        try:
            while child.stdout and (said := os.read(child.stdout.fileno(), 1 << 16)):
                log.write(said)
                session.tell_news()
            child.wait(None if until is None else max(0, until - time.time()))
        finally:
            child.send_signal(_ending_signal(folder.site))
            child.communicate()
    return Path(log.name)
