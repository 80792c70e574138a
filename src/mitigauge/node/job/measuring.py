"""A measuring job: prove the state, time the runs, prove it again, write the record."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import time
from typing import Dict, Iterator, List

from mitigauge.node.files import write_json
from mitigauge.node.job import metrics
from mitigauge.node.job.coordinator import Coordinator, WorkerLost, assemble
from mitigauge.node.job.record import give_up, new_record, unmeasured
from mitigauge.node.schema import JobSpec, Measurement, NodeStates, Record
from mitigauge.node.slurm_programs import slurm_program
from mitigauge.node.state.verify import changes, verify

Unit = List[str]


def run(spec: JobSpec) -> int:
    if spec["local"]:
        # With no Slurm to keep benchmarks apart, they queue on a file that every user can open.
        fcntl.flock(os.open("/proc/cpuinfo", os.O_RDONLY), fcntl.LOCK_EX)
    record, began = new_record(spec["heading"]), time.monotonic()
    signal.alarm(spec["limit_seconds"])
    try:
        with _reaping(spec), assemble(spec) as coordinator:
            _fill(record, coordinator, spec)
    except (WorkerLost, OSError) as error:
        record["reason"] = f"{error} See the job's log in {os.getcwd()}."
    except SystemExit as stop:
        record["reason"] = "The job was cancelled."
        if stop.code == 128 + signal.SIGALRM:
            late = "The job ran out of time. Raise limits.job_minutes in the site file."
            give_up(record, spec["benchmarks"], spec["controls"], "failed", late)
    signal.alarm(0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    record["seconds"] = time.monotonic() - began
    if record["reason"]:
        print(record["reason"].encode("ascii", "backslashreplace").decode(), file=sys.stderr)
    try:
        write_json(spec["record"], record)
    except OSError as error:
        print(f"Cannot write {spec['record']!a}: {error.strerror}.", file=sys.stderr)
        return 1
    if record["status"] == "wrong_state" and not spec["local"]:
        _cancel_same_boot(spec)
    return 0 if record["status"] in ("ok", "skipped") else 1


@contextlib.contextmanager
def _reaping(spec: JobSpec) -> Iterator[None]:
    """On one node the job stands in for a reaper that is killed. On more, srun ends the step."""
    if len(spec["nodes"]) > 1:
        yield
        return
    from mitigauge.node.job import reaper

    reaper.adopt_orphans()
    try:
        yield
    except BaseException:
        from mitigauge.node.job import scratch

        reaper.end_descendants()
        scratch.sweep_after(spec["benchmarks"], spec["nodes"][0])
        raise


def _cancel_same_boot(spec: JobSpec) -> None:
    """A node that fell back to production would be rebooted again for each of these jobs."""
    which = [f"--name={os.environ['SLURM_JOB_NAME']}", f"--user={os.getuid()}", "--states=PENDING"]
    slurm_bin = spec["slurm_bin"]
    squeue = [slurm_program("squeue", slurm_bin), "--noheader", "--all", "--format=%i %k", *which]
    rows = subprocess.run(squeue, stdout=subprocess.PIPE).stdout.decode().splitlines()
    jobs = [row.split()[0] for row in rows if spec["same_boot"] in row]
    if jobs:
        subprocess.call([slurm_program("scancel", slurm_bin), *jobs])


def _fill(record: Record, coordinator: Coordinator, spec: JobSpec) -> None:
    nodes = record["nodes"]
    for node, state in sorted(coordinator.ask("state").items()):
        verdict = verify(state, spec["expectations"][node])
        nodes[node] = {
            "before": state,
            "after": None,
            "faults": verdict.faults,
            "notes": verdict.notes,
        }
    for key in ("emulated", "virtual"):
        record[key] = any(node["before"][key] for node in nodes.values())
    if _is_wrong(record):
        return
    measurements = [
        measurement
        for index in range(len(spec["benchmarks"]))
        for measurement in _measure(coordinator, spec, index, nodes)
    ]
    for node, state in coordinator.ask("state").items():
        nodes[node].update({"after": state, "faults": changes(nodes[node]["before"], state)})
    if not _is_wrong(record):
        record["measurements"] = measurements
        settle(record)


def settle(record: Record) -> None:
    """Gives a record the status and reason that its measurements amount to."""
    for status in ("failed", "ok", "skipped"):
        reasons = [m["reason"] for m in record["measurements"] if m["status"] == status]
        if reasons:
            record.update({"status": status, "reason": reasons[0]})
            return


def _is_wrong(record: Record) -> bool:
    faults = [fault for node in record["nodes"].values() for fault in node["faults"]]
    if faults:
        record.update({"status": "wrong_state", "reason": "\n".join(faults)})
    return bool(faults)


def _measure(
    coordinator: Coordinator, spec: JobSpec, index: int, nodes: Dict[str, NodeStates]
) -> Iterator[Measurement]:
    benchmark, token = spec["benchmarks"][index], os.urandom(16).hex()
    for units in _turns(benchmark["units"], benchmark["placement"] == "turns"):
        is_pair = benchmark["placement"] == "pair"
        peers = [unit[1] for unit in units if is_pair and len(unit) > 1]
        places = coordinator.ask("listen", nodes=peers, token=token) if peers else {}
        leaders = {unit[0]: places[unit[1]] if peers and len(unit) > 1 else None for unit in units}
        coordinator.ask("measure", index=index, leaders=leaders)
        results = coordinator.ask("report")
        for unit in units:
            measurement = unmeasured(benchmark, unit, spec["controls"], "failed", "")
            outcome = results[unit[0]]
            declared, wall_time = outcome.pop("metrics"), outcome.pop("wall_time")
            measurement.update(outcome)
            measurement["boot"] = nodes[unit[0]]["before"]["boot_id"]
            for peer in unit[1:]:
                known = measurement["warnings"]
                known += [text for text in results[peer]["warnings"] if text not in known]
            yield from metrics.split(measurement, declared, wall_time)


def _turns(units: List[Unit], one_by_one: bool) -> List[List[Unit]]:
    """Sets of units that can run side by side because they share no node."""
    turns: List[List[Unit]] = []
    busy: List[str] = []
    for unit in units:
        if one_by_one or not turns or any(node in busy for node in unit):
            turns.append([])
            busy = []
        turns[-1].append(unit)
        busy += unit
    return turns
