"""How long the lab's node waits on mitigauge and ReFrame, beside a plain ReFrame suite.

The node waits whenever a round has begun and Slurm holds no job for it. That is read from
slurmctld's log as it is written. Exits 1 if it is a tenth of the rounds or more, boots aside.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
BIN = Path(sys.executable).parent
CONFIGURATIONS = ["baseline", "pti", "pti_retpoline"]
EVENTS = {
    "submitted": r"submit_batch_job: JobId=(\d+)",
    "booting": r"(?:sched\w*: Allocate|_start_job: Started) JobId=(\d+)",
    "running": r"Configuration for JobId=(\d+) (?:is )?complete",
    "ended": r"_job_complete: JobId=(\d+) done",
}
Times = dict[str, dict[str, float]]


def call(*command: object, **options: Path) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)


@contextlib.contextmanager
def job_times(log: Path) -> Iterator[Times]:
    times: Times = {}
    stop = threading.Event()

    def follow() -> None:
        with log.open() as file:
            file.seek(0, os.SEEK_END)
            while not stop.wait(0.02):
                text = file.read()
                for event, pattern in EVENTS.items():
                    for job in re.findall(pattern, text):
                        times.setdefault(job, {}).setdefault(event, time.monotonic())

    thread = threading.Thread(target=follow)
    thread.start()
    try:
        yield times
    finally:
        stop.set()
        thread.join()


def split(jobs: list[dict[str, float]]) -> tuple[float, float, float]:
    """From the first submission to the last end: all seconds, those booting, those with no job."""
    jobs = sorted(jobs, key=lambda job: job["submitted"])
    waiting, busy_until = 0.0, jobs[0]["submitted"]
    for job in jobs:
        waiting += max(0, job["submitted"] - busy_until)
        busy_until = max(busy_until, job["ended"])
    booting = sum(job.get("running", job["booting"]) - job["booting"] for job in jobs)
    return busy_until - jobs[0]["submitted"], booting, waiting


def ours(lab: Path) -> tuple[float, float, float]:
    out = lab / "campaign"
    with job_times(lab / "logs/slurmctld.log") as times:
        call(
            *(BIN / "mitigauge", "run", "--site", "lab", "--benchmark", "applications"),
            *("--configuration", ",".join(CONFIGURATIONS), "--boots", 1, "--output", out),
        )
    jobs = [json.loads(path.read_bytes())["job"] for path in out.glob("records/*.json")]
    whole, booting, waiting = split([times[job] for job in jobs])
    # Three steps have two gaps between them; in a longer campaign each has one.
    more = waiting / (len(CONFIGURATIONS) - 1)
    return whole + more, booting, waiting + more


def plain(lab: Path) -> None:
    partitions = [
        {
            "name": name,
            "scheduler": "squeue",
            "launcher": "local",
            "access": [f"--constraint=mg_mainline_{name}_a"],
            "environs": ["builtin"],
            "processor": {"num_cpus": 1},
            "sched_options": {"ignore_reqnodenotavail": True},
        }
        for name in CONFIGURATIONS
    ]
    work = lab / "share/work"
    system = {"name": "plain", "hostnames": [".*"], "partitions": partitions}
    general = {"report_file": str(work / "plain-report.json")}
    (work / "plain.json").write_text(json.dumps({"systems": [system], "general": [general]}))
    call(
        *(BIN / "mitigauge", "lab", "run", "--", "env", "-u", "RFM_CONFIG_FILES", BIN / "reframe"),
        *("-C", "plain.json", "--system=plain", "-c", HERE / "plain_suite.py", "-r"),
        cwd=work,
    )


@contextlib.contextmanager
def counted(name: str, lab: Path) -> Iterator[None]:
    def boots() -> int:
        return (lab / "logs/n1.log").read_text(errors="replace").count("qemu-system")

    before, began = boots(), time.monotonic()
    yield
    print(f"{name}: {boots() - before} reboots, {time.monotonic() - began:.0f} s", flush=True)


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="mitigauge-lab-") as folder:
        os.environ["MITIGAUGE_LAB"], lab = folder, Path(folder)
        try:
            settings = ["--settings", HERE / "applications.toml"]
            call(BIN / "mitigauge", "lab", "up", "--nodes", 1, *settings)
            kind = "Emulated" if "emulated" in (lab / "site.toml").read_text() else "KVM"
            print(f"{kind} node, {len(CONFIGURATIONS)} configurations, 3 checks")
            with counted("mitigauge, with restoring and the report", lab):
                whole, booting, waiting = ours(lab)
            with counted("plain ReFrame, which leaves the node weakened", lab):
                plain(lab)
        finally:
            call(BIN / "mitigauge", "lab", "down")
    share = waiting / (whole - booting)
    print(
        f"Of a round of {whole:.0f} s, the node booted for {booting:.0f} s and waited on mitigauge "
        f"and ReFrame for {waiting:.1f} s: {waiting / whole:.1%}, or {share:.1%} with boots aside"
    )
    return int(share >= 0.1)


if __name__ == "__main__":
    sys.exit(main())
