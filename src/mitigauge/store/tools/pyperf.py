"""pyperf's JSON. A run has the metadata of its benchmark and its file, unless it has its own."""

import uuid

from pydantic import BaseModel

from mitigauge.store.study import UNNAMED
from mitigauge.store.tools.runs import Found, metric, timed


class _Metadata(BaseModel):
    name: str = "pyperf"
    unit: str = "second"
    hostname: str = UNNAMED
    boot_time: str = ""
    cpu_model_name: str = ""
    date: str = ""


class _Run(BaseModel):
    metadata: _Metadata = _Metadata()
    #: A calibration run has none.
    values: list[float] = []


class _Benchmark(BaseModel):
    metadata: _Metadata = _Metadata()
    runs: list[_Run]


class _File(BaseModel):
    metadata: _Metadata = _Metadata()
    benchmarks: list[_Benchmark]


def read(document: object) -> Found:
    file, found = _File.model_validate(document), Found()
    for benchmark in file.benchmarks:
        for run in benchmark.runs:
            said = _Metadata()
            for level in (file, benchmark, run):
                said = said.model_copy(update=level.metadata.model_dump(exclude_unset=True))
            if said.unit == "second":
                own = [timed(said.name, value) for value in run.values]
            elif said.unit == "byte":
                own = [metric(said.name, value, "bytes", "lower") for value in run.values]
            else:
                found.lost.append(f"{said.name} has the unit {said.unit}, which is no time or size")
                continue
            node, cpu, boot = said.hostname, said.cpu_model_name, _boot(said)
            for each in own:
                found.runs.append(each._replace(node=node, cpu=cpu, boot=boot, started=said.date))
    return found


def _boot(said: _Metadata) -> str:
    """The same in every file. To the minute, since the time of a boot moves with the clock."""
    minute = said.boot_time[: len("2026-06-01 08:00")]
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, ascii([said.hostname, minute]))) if minute else "1"
