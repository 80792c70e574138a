"""Has fio make a fixed count of direct 4 KiB reads or writes, and proves that it made them."""

import json
import os
import resource
import shutil
import subprocess
import time
from typing import Any, Dict, Iterator, List

from mitigauge.node.job.workload import Run, Skipped, Task, WorkFailed
from mitigauge.node.process_table import read_table

FioJob = Dict[str, Any]

#: A queue fills and drains once a run, so a little of even a good run is below full depth.
LEAST_PERCENT_AT_DEPTH = 75
#: fio counts whole milliseconds.
COARSE_SECONDS = 0.05

#: fio splits a path at colons, so it is given this name and the folder as its directory.
FILE_NAME = "fio.data"
BLOCK = 4096
MIB = 1024 * 1024
#: Left free for everyone else on the file system.
SPARE_MIB = 64

START_SECONDS = 60


def runs(task: Task) -> Iterator[Run]:
    task.require("fio")
    _check_sizes(task)
    if task.facts["file_system"] in ("tmpfs", "ramfs"):
        raise _skipped(task, "is memory, not storage")
    path = _create_file(task)
    reads_counted = _probe(task, path)
    stress = Stress(task) if task.parameters["stress"] else None
    while True:
        pattern, sectors = os.urandom(BLOCK // 8), _sectors_read()
        jobs = _fio(task, pattern)
        sectors = _sectors_read() - sectors
        if stress:
            stress.check()
        _prove_jobs(task, jobs)
        if task.parameters["direction"] == "write":
            blocks = min(_operations(task), task.sizes["file_mib"] * MIB // BLOCK)
            _reach("blocks hold what was written", _blocks_holding(path, pattern), blocks)
        elif reads_counted:
            _reach("reads reached the device", sectors * 512 // BLOCK, _operations(task))
        yield _run(task, jobs)


def _operations(task: Task) -> int:
    """Return the operations of one run. One request at a time is far slower, so it gets fewer."""
    serial = task.parameters["depth"] == task.parameters["threads"] == 1
    return int(task.sizes["serial_operations" if serial else "parallel_operations"])


def _check_sizes(task: Task) -> None:
    threads, depth = task.parameters["threads"], task.parameters["depth"]
    least, blocks = 8 * depth * threads, task.sizes["file_mib"] * MIB // BLOCK
    if _operations(task) % threads or min(_operations(task), blocks) < least:
        raise WorkFailed(
            f"{_operations(task)} operations on {blocks} blocks cannot keep {threads} queues of "
            f"{depth} full. Under [sizes.fio], make both at least {least}, and the operations a "
            f"multiple of {threads}."
        )


def _skipped(task: Task, problem: str) -> Skipped:
    return Skipped(
        f"{os.path.dirname(task.scratch)} on {task.node} ({task.facts['file_system']}) {problem}. "
        "Set local_scratch under [paths] in the site file to a folder on a disk."
    )


def _probe(task: Task, path: str) -> bool:
    """Raise Skipped if the file system cannot do this variant. Say whether reads are counted."""
    direction, depth = task.parameters["direction"], task.parameters["depth"]
    program = os.path.join(task.source, "direct_io")
    found = json.loads(task.output([program, path, direction, str(depth)]))
    if not found["direct"]:
        raise _skipped(task, "does not support O_DIRECT")
    if not found["queued"]:
        raise _skipped(task, f"has no asynchronous {direction}s, so no queue of {depth} can form")
    task.identify(file_system=task.facts["file_system"])
    task.note(reads_counted_by_kernel=found["reads_counted"])
    return bool(found["reads_counted"])


def _sectors_read() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock


def _arguments(task: Task, pattern: bytes) -> List[str]:
    order, direction, depth, threads = (
        task.parameters[key] for key in ("order", "direction", "depth", "threads")
    )
    part = task.sizes["file_mib"] * MIB // threads
    options = {
        "output-format": "json",
        "eta": "never",
        "name": task.benchmark,
        "filename": FILE_NAME,
        "allow_file_create": 0,
        "rw": ("rand" if order == "random" else "") + direction,
        "bs": BLOCK,
        "direct": 1,
        "ioengine": "psync" if depth == 1 else "libaio",
        "iodepth": depth,
        "thread": 1,
        "numjobs": threads,
        "size": part,
        "offset_increment": part,
        "io_size": _operations(task) // threads * BLOCK,
        # No latency histograms, disk statistics or calibration of the cycle counter.
        "gtod_reduce": 1,
        "disk_util": 0,
        "clocksource": "clock_gettime",
    }
    if direction == "write":
        options["buffer_pattern"] = "0x" + pattern.hex()
    return [f"--{name}={value}" for name, value in options.items()]


def _fio(task: Task, pattern: bytes) -> List[FioJob]:
    reports = task.output(["fio", *_arguments(task, pattern)], cwd=task.scratch, is_measured=True)
    try:
        # fio may print notes before and after its JSON.
        report, _ = json.JSONDecoder().raw_decode(reports, ("\n" + reports).index("\n{"))
    except ValueError as error:
        raise WorkFailed(f"fio printed no report, but: {reports[-300:]!r}") from error
    task.identify(fio=report["fio version"])
    return list(report["jobs"])


def _reach(what: str, found: int, wanted: int) -> None:
    if found < wanted:
        raise WorkFailed(f"The work was not done: {found} of {wanted} {what}.")


def _prove_jobs(task: Task, jobs: List[FioJob]) -> None:
    direction, depth, threads = (task.parameters[key] for key in ("direction", "depth", "threads"))
    _reach("threads finished", sum(not job["error"] for job in jobs), threads)
    share = _operations(task) // threads * BLOCK
    for job in jobs:
        moved = job[direction]["io_kbytes"] * 1024
        if moved != share:
            raise WorkFailed(f"The work was not done: a thread moved {moved} bytes, not {share}.")
        at_depth = job["iodepth_level"][str(depth)]
        if at_depth < LEAST_PERCENT_AT_DEPTH:
            raise WorkFailed(
                f"The work was not done: {at_depth:.0f}% of requests found a queue of {depth}, "
                f"and {LEAST_PERCENT_AT_DEPTH}% should."
            )


def _run(task: Task, jobs: List[FioJob]) -> Run:
    """Sum fio's threads up as one run. They start together, so the slowest one gives the time."""
    direction = task.parameters["direction"]
    seconds = max(job[direction]["runtime"] for job in jobs) / 1000
    if seconds < COARSE_SECONDS:
        task.warn(
            f"A run took under {COARSE_SECONDS * 1000:.0f} ms, and fio counts whole milliseconds. "
            "Use a larger protocol, or more operations under [sizes.fio]."
        )

    def cpu_seconds(percent: str) -> float:
        return float(sum(job[percent] / 100 * job[direction]["runtime"] / 1000 for job in jobs))

    return {
        "seconds": seconds,
        "user_seconds": cpu_seconds("usr_cpu"),
        "system_seconds": cpu_seconds("sys_cpu"),
        "context_switches": sum(job["ctx"] for job in jobs),
        "iops": _operations(task) / seconds if seconds else None,
    }


def _create_file(task: Task) -> str:
    """Write the file that fio works on, and return its path.

    It holds random bytes, because holes and zeros can be read without touching the device.
    """
    mib, free = task.sizes["file_mib"], shutil.disk_usage(task.scratch).free // MIB
    if free < mib + SPARE_MIB:
        raise WorkFailed(
            f"{os.path.dirname(task.scratch)} on {task.node} has {free} MiB free, and fio needs "
            f"{mib + SPARE_MIB}. Free some, or set local_scratch under [paths] in the site file."
        )
    path = os.path.join(task.scratch, FILE_NAME)
    with open(path, "xb") as file:
        for _ in range(mib):
            file.write(os.urandom(MIB))
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path


def _blocks_holding(path: str, pattern: bytes) -> int:
    block, count = pattern * (BLOCK // len(pattern)), 0
    with open(path, "rb") as file:
        for piece in iter(lambda: file.read(MIB), b""):
            count += sum(piece.startswith(block, at) for at in range(0, len(piece), BLOCK))
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return count


class Stress:
    def __init__(self, task: Task):
        program, self._count = task.require("stress-ng"), len(task.cores)
        task.identify(stress_workers=self._count)
        # One method, because the default cycles through dozens and no two runs would be alike.
        self._process = task.start(
            [program, "--cpu", str(self._count), "--cpu-method", "matrixprod", "--timeout", "1d"],
            cwd=task.scratch,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            if self._workers() >= self._count:
                break
            time.sleep(0.02)
        self.check()

    def check(self) -> None:
        working = self._workers()
        if working < self._count:
            raise WorkFailed(
                f"The CPU was not under stress: {working} of stress-ng's {self._count} workers "
                f"were running. Try `stress-ng --cpu {self._count} --timeout 5` on the node."
            )

    def _workers(self) -> int:
        """Count the processes of stress-ng that want the CPU now, and have already had some."""
        return sum(
            process.group == self._process.pid != pid and process.is_running and process.seconds > 0
            for pid, process in read_table().items()
        )
