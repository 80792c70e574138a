"""Runs a measuring job: it proves the state, times the runs, proves it again and writes records."""

import contextlib
import fcntl
import json
import os
import random
import signal
import subprocess
import sys
import time
from typing import Any, Dict, Iterator, List, Optional, Tuple, cast

from mitigauge.node.files import write_json
from mitigauge.node.job import metrics
from mitigauge.node.job.coordinator import Coordinator, WorkerLost, assemble
from mitigauge.node.job.record import give_up, new_record, unmeasured
from mitigauge.node.job.task import Outcome
from mitigauge.node.private import sealed
from mitigauge.node.schema import (
    BenchmarkSpec,
    JobSpec,
    Measurement,
    NodeStates,
    Process,
    Record,
    sides_of,
)
from mitigauge.node.slurm_programs import slurm_program
from mitigauge.node.state.verify import changes, verify

Unit = List[str]
QUEUE_FILE = "/proc/cpuinfo"
#: A measurement is taken again only if the job has this many times its length left.
_ROOM_FOR_RETAKE = 2


def run(spec: JobSpec) -> int:
    if spec["local"]:
        # With no Slurm to keep benchmarks apart, they queue on a file that every user can open.
        fcntl.flock(os.open(QUEUE_FILE, os.O_RDONLY), fcntl.LOCK_EX)
    sides, began = sides_of(spec), time.monotonic()
    records = [new_record(side["heading"]) for side in sides]
    signal.alarm(spec["limit_seconds"])
    try:
        with _reaping(spec), assemble(spec) as coordinator:
            _fill(records, coordinator, spec)
    except (WorkerLost, OSError) as error:
        for record in records:
            record["reason"] = f"{error} See the job's log in {os.getcwd()}."
    except SystemExit as stop:
        for record, side in zip(records, sides):
            record["reason"] = "The job was cancelled."
            if stop.code == 128 + signal.SIGALRM:
                late = "The job ran out of time. Raise limits.job_minutes in the site file."
                give_up(record, side["benchmarks"], spec["controls"], "failed", late)
    signal.alarm(0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for measurement in (each for record in records for each in record["measurements"]):
        measurement["work"] = sealed(measurement["work"])
    for reason in dict.fromkeys(filter(None, (record["reason"] for record in records))):
        print(reason.encode("ascii", "backslashreplace").decode(), file=sys.stderr)
    seconds = time.monotonic() - began
    # The job's own record is written last, so that it stands for them all.
    for record, side in reversed(list(zip(records, sides))):
        record["seconds"] = seconds
        try:
            write_json(side["record"], record)
        except OSError as error:
            print(f"Cannot write {side['record']!a}: {error.strerror}.", file=sys.stderr)
            return 1
    if records[0]["status"] == "wrong_state" and not spec["local"]:
        _cancel_same_boot(spec)
    return 0 if records[0]["status"] in ("ok", "skipped") else 1


@contextlib.contextmanager
def _reaping(spec: JobSpec) -> Iterator[None]:
    """In a job on one node, clear the node if the worker's own reaper is killed.

    On more nodes, srun does that as it ends the step.
    """
    if len(spec["nodes"]) > 1:
        yield
        return
    from mitigauge.node import prctl
    from mitigauge.node.job import reaper

    prctl.adopt_orphans()
    try:
        yield
    except BaseException:
        from mitigauge.node.job import scratch

        reaper.end_descendants()
        scratch.sweep_after(spec["benchmarks"], spec["nodes"][0])
        raise


def _cancel_same_boot(spec: JobSpec) -> None:
    """Cancel the waiting jobs for this boot, after a node was found in the wrong state.

    A node that fell back to production would be rebooted again for each of them.
    """
    which = [f"--name={os.environ['SLURM_JOB_NAME']}", f"--user={os.getuid()}", "--states=PENDING"]
    slurm_bin = spec["slurm_bin"]
    squeue = [slurm_program("squeue", slurm_bin), "--noheader", "--all", "--format=%i %k", *which]
    rows = subprocess.run(squeue, stdout=subprocess.PIPE).stdout.decode().splitlines()
    jobs = [row.split()[0] for row in rows if spec["same_boot"] in row]
    if jobs:
        subprocess.call([slurm_program("scancel", slurm_bin), *jobs])


def _fill(records: List[Record], coordinator: Coordinator, spec: JobSpec) -> None:
    nodes: Dict[str, NodeStates] = {}
    for node, state in sorted(coordinator.ask("state").items()):
        verdict = verify(state, spec["expectations"][node])
        nodes[node] = {
            "before": state,
            "after": None,
            "faults": verdict.faults,
            "notes": verdict.notes,
        }
    for record in records:
        record["nodes"] = nodes
        for key in ("emulated", "virtual"):
            record[key] = any(node["before"][key] for node in nodes.values())
    if _is_wrong(records):
        return
    measured = list(_Measurer(coordinator, spec, nodes).measure_all())
    for node, state in coordinator.ask("state").items():
        nodes[node].update({"after": state, "faults": changes(nodes[node]["before"], state)})
    if not _is_wrong(records):
        for number, record in enumerate(records):
            record["measurements"] = [each for side, each in measured if side == number]
            settle(record)


def settle(record: Record) -> None:
    """Give a record the status and reason that its measurements amount to."""
    for status in ("failed", "ok", "skipped"):
        reasons = [m["reason"] for m in record["measurements"] if m["status"] == status]
        if reasons:
            record.update({"status": status, "reason": reasons[0]})
            return


def _is_wrong(records: List[Record]) -> bool:
    faults = [fault for node in records[0]["nodes"].values() for fault in node["faults"]]
    for record in records if faults else []:
        record.update({"status": "wrong_state", "reason": "\n".join(faults)})
    return bool(faults)


class _Measurer:
    """Has the workers time a job's benchmarks, one after another."""

    def __init__(self, coordinator: Coordinator, spec: JobSpec, nodes: Dict[str, NodeStates]):
        self._coordinator, self._spec, self._nodes = coordinator, spec, nodes
        self._began, self._token = time.monotonic(), os.urandom(16).hex()

    def measure_all(self) -> Iterator[Tuple[int, Measurement]]:
        """Yield each measurement, with the place of its configuration in the job."""
        batches = [
            (benchmark, units)
            for benchmark in self._spec["benchmarks"]
            for units in _batches(benchmark["units"], benchmark["placement"] == "turns")
        ]
        taken = []
        for done, (benchmark, units) in enumerate(batches):
            began = time.monotonic()
            processes = {
                number: side["heading"]["process"]
                for number, side in enumerate(sides_of(self._spec))
                if any(own["benchmark"] == benchmark["benchmark"] for own in side["benchmarks"])
            }
            if len(processes) > 1:
                outcomes = self._in_turns(benchmark, units, processes, len(batches) - done)
            else:
                outcomes = {0: self._once(benchmark, units)}
            taken.append((benchmark, units, outcomes, time.monotonic() - began))
        # After all the others, which gives a disturbance time to pass and costs them no time.
        for benchmark, units, outcomes, seconds in taken:
            if len(outcomes) == 1:
                self._retake_disturbed(benchmark, units, outcomes[0], seconds)
            for side, own in outcomes.items():
                for unit in units:
                    for measurement in self._measurements(benchmark, unit, own[unit[0]]):
                        yield side, measurement

    def _retake_disturbed(
        self,
        benchmark: BenchmarkSpec,
        units: List[Unit],
        outcomes: Dict[str, Outcome],
        seconds: float,
    ) -> None:
        """Replace the outcomes that other processes disturbed, if the job has the time."""
        spoiled = {n for n, o in outcomes.items() if o["status"] == "ok" and o.get("disturbed")}
        left, _ = signal.getitimer(signal.ITIMER_REAL)
        if spoiled and left > _ROOM_FOR_RETAKE * seconds:
            outcomes.update(self._once(benchmark, [unit for unit in units if unit[0] in spoiled]))

    def _once(
        self, benchmark: BenchmarkSpec, units: List[Unit], side: int = 0, trial: int = 0
    ) -> Dict[str, Outcome]:
        """Measure a benchmark once, and return each unit's outcome by its first node."""
        ask, is_pair = self._coordinator.ask, benchmark["placement"] == "pair"
        peers = [unit[1] for unit in units if is_pair and len(unit) > 1]
        places = ask("listen", nodes=peers, token=self._token) if peers else {}
        leaders = {unit[0]: places[unit[1]] if peers and len(unit) > 1 else None for unit in units}
        ask("measure", name=benchmark["benchmark"], leaders=leaders, side=side, trial=trial)
        results: Dict[str, Outcome] = ask("report")
        outcomes = {unit[0]: results[unit[0]] for unit in units}
        for leader, *others in units:
            for other in filter(None, map(results.get, others)):
                if other.get("status"):  # The second node of a pair could not change its process.
                    outcomes[leader] = other
        if not trial:
            for by_node in (results, ask("watched")):
                _add_warnings(outcomes, units, by_node)
                for unit in units:
                    if any(said.get("disturbed") for said in filter(None, map(by_node.get, unit))):
                        outcomes[unit[0]]["disturbed"] = True
        return outcomes

    def _in_turns(
        self,
        benchmark: BenchmarkSpec,
        units: List[Unit],
        processes: Dict[int, Optional[Process]],
        batches_left: int,
    ) -> Dict[int, Dict[str, Outcome]]:
        from mitigauge.node.job.turns import Series, take_turns

        turns, name = self._spec["turns"], benchmark["benchmark"]
        assert turns
        series = Series(processes, [unit[0] for unit in units], turns)
        spent = time.monotonic() - self._began

        def trial(side: int, number: int, leaders: List[str]) -> Dict[str, Outcome]:
            return self._once(benchmark, [u for u in units if u[0] in leaders], side, number)

        def show() -> None:
            if turns["progress"]:
                with open(turns["progress"], "w") as file:
                    json.dump({"benchmark": name, "trials": series.blocks}, file)

        self._coordinator.ask("watch")
        take_turns(
            series,
            trial,
            random.Random(f"{turns['seed']} {name} {units}"),
            (turns["seconds"] - spent) / batches_left,
            (turns["most_seconds"] - spent) / batches_left,
            benchmark,
            show,
        )
        load = self._coordinator.ask("watched")
        for outcomes in series.outcomes.values():
            _add_warnings(outcomes, units, load)
        return series.outcomes

    def _measurements(
        self, benchmark: BenchmarkSpec, unit: Unit, outcome: Outcome
    ) -> List[Measurement]:
        measurement = unmeasured(benchmark, unit, self._spec["controls"], "failed", "")
        measurement.update(cast(Any, {k: v for k, v in outcome.items() if k in measurement}))
        measurement["boot"] = self._nodes[unit[0]]["before"]["boot_id"]
        return metrics.split(
            measurement, outcome.get("metrics", {}), outcome.get("wall_time", True)
        )


def _add_warnings(
    outcomes: Dict[str, Outcome], units: List[Unit], by_node: Dict[str, Outcome]
) -> None:
    for unit in units:
        known = outcomes[unit[0]]["warnings"]
        for said in filter(None, map(by_node.get, unit)):
            known += [text for text in said["warnings"] if text not in known]


def _batches(units: List[Unit], one_by_one: bool) -> List[List[Unit]]:
    """Return sets of units that can run side by side, because they share no node."""
    batches: List[List[Unit]] = []
    busy: List[str] = []
    for unit in units:
        if one_by_one or not batches or any(node in busy for node in unit):
            batches.append([])
            busy = []
        batches[-1].append(unit)
        busy += unit
    return batches
