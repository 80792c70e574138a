"""Reads the JSON results of hyperfine, pyperf and ReFrame into a Study."""

import json
import re
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

import polars as pl
from pydantic import AliasChoices, BaseModel, Field, ValidationError, model_validator

from mitigauge.errors import InputError
from mitigauge.node.job.metrics import LARGEST, SMALLEST, as_seconds
from mitigauge.store.direction import direction
from mitigauge.store.documents import parsed
from mitigauge.store.study import (
    COLUMNS,
    LONGEST_SECONDS,
    SHORTEST_SECONDS,
    UNNAMED,
    Study,
    complete,
)

_TOO_SHORT = "hyperfine subtracts a shell's start-up: measure again with -N, or a longer command."

_Number = float | None
#: The parameters by which --distribute and --repeat tell their copies of one test apart. Older
#: versions write them with a dollar sign.
_COPY = re.compile(r" %[.$](part|nid|repeat_no)=\S*")


class _Run(NamedTuple):
    """This holds some of the columns of Study.runs."""

    benchmark: str
    seconds: float
    value: float | None = None
    unit: str = ""
    better: str = ""
    node: str = UNNAMED
    #: A file is one boot unless it says otherwise.
    boot: str = "1"
    cpu: str = ""
    work: str = ""
    started: str = ""


@dataclass
class _Results:
    runs: list[_Run] = field(default_factory=list)
    #: A sentence on each result that the file has and that cannot be used.
    lost: list[str] = field(default_factory=list)


def _timed(benchmark: str, seconds: float, cure: str = "Correct it, or remove it.") -> _Run:
    if not SHORTEST_SECONDS <= seconds <= LONGEST_SECONDS:
        raise ValueError(f"{benchmark} has a time of {seconds:g} seconds. {cure}")
    return _Run(benchmark, seconds)


def _metric(benchmark: str, value: float, unit: str, better: str) -> _Run:
    if not SMALLEST <= value <= LARGEST:
        raise ValueError(f"{benchmark} has a value of {value:g} {unit}. Correct it, or remove it.")
    return _Run(benchmark, as_seconds(value, better), value, unit, better)


def read_results(data: bytes, path: Path) -> Study:
    """Return a Study of another tool's JSON. Its configuration is named after the file."""
    try:
        found = _read(parsed(data))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    lost = tuple(f"{path}: {text}, so that is left out." for text in dict.fromkeys(found.lost))
    if not found.runs:
        raise InputError("\n".join([f"{path} has no run that can be used. Measure again.", *lost]))
    runs = pl.DataFrame(found.runs, {name: COLUMNS[name] for name in _Run._fields}, orient="row")
    name = path.name.removesuffix(".gz").removesuffix(".json")
    return Study(complete(runs.with_columns(configuration=pl.lit(name))), lost=lost, imported=True)


def _read(document: object) -> _Results:
    # Each tool is known by a key at the top of its file. Only mitigauge's own files have `kind`.
    tools = {
        "results": ("hyperfine", _read_hyperfine),
        "benchmarks": ("pyperf", _read_pyperf),
        "runs": ("reframe", _read_reframe),
    }
    keys = document if isinstance(document, dict) and "kind" not in document else ()
    if not (known := [tool for key, tool in tools.items() if key in keys]):
        raise ValueError(
            "it is JSON, but not the results of hyperfine, pyperf or ReFrame. Give one of those, "
            "a CSV file, or a campaign's folder."
        )
    name, read = known[0]
    try:
        return read(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(
            f"{'.'.join(map(str, first['loc']))}: {first['msg']}. Give the file as {name} wrote it."
        ) from None


class _HyperfineTime(BaseModel):
    value: float
    unit: Literal["second"]


class _HyperfineMeasurement(BaseModel):
    time_wall_clock: _HyperfineTime
    exit_code: int | None = None


class _HyperfineParameter(BaseModel):
    value: str


class _HyperfineCommand(BaseModel):
    #: From hyperfine 2 on, --command-name is in `name`. Before, it replaced `command`.
    command: str = Field(validation_alias=AliasChoices("name", "command"))
    parameters: dict[str, str | _HyperfineParameter] = {}
    #: hyperfine 1. An exit code is null for a run that a signal ended.
    times: list[float] = []
    exit_codes: list[int | None] = []
    #: hyperfine 2.
    measurements: list[_HyperfineMeasurement] = []

    @model_validator(mode="after")
    def _as_times(self) -> Self:
        if not self.model_fields_set & {"times", "measurements"}:
            raise ValueError("it has neither times nor measurements")
        self.times += [each.time_wall_clock.value for each in self.measurements]
        self.exit_codes += [each.exit_code for each in self.measurements]
        return self


class _HyperfineFile(BaseModel):
    results: list[_HyperfineCommand]


def _read_hyperfine(document: object) -> _Results:
    """Read the output of --export-json. Its times are seconds, whatever --time-unit says."""
    commands, found = _HyperfineFile.model_validate(document).results, _Results()
    names = Counter(each.command for each in commands)
    for each in commands:
        # With --command-name, all the values of a parameter can have one name.
        values = (
            f"{key}={value if isinstance(value, str) else value.value}"
            for key, value in sorted(each.parameters.items())
        )
        name = " ".join([each.command, *(values if names[each.command] > 1 else ())])
        codes = each.exit_codes or [0] * len(each.times)
        if len(codes) != len(each.times):
            raise ValueError(f"{name} has not one exit code for each time. Export it again.")
        good = [time for time, code in zip(each.times, codes, strict=True) if code == 0]
        found.runs += (_timed(name, time, _TOO_SHORT) for time in good)
        if failed := len(codes) - len(good):
            found.lost.append(f"{failed:,} of {len(codes):,} runs of {name} failed")
    return found


class _PyperfMetadata(BaseModel):
    name: str = "pyperf"
    unit: str = "second"
    hostname: str = UNNAMED
    boot_time: str = ""
    cpu_model_name: str = ""
    date: str = ""


class _PyperfRun(BaseModel):
    metadata: _PyperfMetadata = _PyperfMetadata()
    #: A calibration run has none.
    values: list[float] = []


class _PyperfBenchmark(BaseModel):
    metadata: _PyperfMetadata = _PyperfMetadata()
    runs: list[_PyperfRun]


class _PyperfFile(BaseModel):
    metadata: _PyperfMetadata = _PyperfMetadata()
    benchmarks: list[_PyperfBenchmark]


def _read_pyperf(document: object) -> _Results:
    """Read pyperf's runs.

    Each has its benchmark's and its file's metadata, unless it has its own.
    """
    file, found = _PyperfFile.model_validate(document), _Results()
    for benchmark in file.benchmarks:
        for run in benchmark.runs:
            said = _PyperfMetadata()
            for level in (file, benchmark, run):
                said = said.model_copy(update=level.metadata.model_dump(exclude_unset=True))
            if said.unit == "second":
                own = [_timed(said.name, value) for value in run.values]
            elif said.unit == "byte":
                own = [_metric(said.name, value, "bytes", "lower") for value in run.values]
            else:
                found.lost.append(f"{said.name} has the unit {said.unit}, which is no time or size")
                continue
            node, cpu, boot = said.hostname, said.cpu_model_name, _pyperf_boot(said)
            for each in own:
                found.runs.append(each._replace(node=node, cpu=cpu, boot=boot, started=said.date))
    return found


def _pyperf_boot(said: _PyperfMetadata) -> str:
    """Make a boot id that is the same in every file of one boot.

    It uses the boot's time only to the minute, since that moves with the clock.
    """
    minute = said.boot_time[: len("2026-06-01 08:00")]
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, ascii([said.hostname, minute]))) if minute else "1"


class _ReframeVariable(BaseModel):
    name: str
    value: _Number
    reference: _Number = None
    thres_lower: _Number = None
    thres_upper: _Number = None
    unit: str | None = None


class _ReframeCase(BaseModel):
    name: str = Field(validation_alias=AliasChoices("display_name", "name"))
    system: str | None = None
    partition: str | None = None
    environ: str | None = Field(None, validation_alias=AliasChoices("environ", "environment"))
    nodes: list[str] | None = Field(None, validation_alias=AliasChoices("job_nodelist", "nodelist"))
    result: str | None = None
    fail_phase: str | None = None
    job_completion_time: str | None = None
    #: Up to ReFrame 4.6.
    perfvars: list[_ReframeVariable] | None = None
    #: The same fields in a row, by "system:partition:name". From 4.8 a result follows them.
    perfvalues: dict[str, list[float | str | None]] | None = None

    @property
    def work(self) -> str:
        partition = self.partition or (self.system or "").rpartition(":")[2]
        return json.dumps({"environment": self.environ, "partition": partition})

    @property
    def variables(self) -> Iterator[_ReframeVariable]:
        yield from self.perfvars or ()
        for key, row in (self.perfvalues or {}).items():
            fields = zip(_ReframeVariable.model_fields, (key.split(":", 2)[-1], *row), strict=False)
            yield _ReframeVariable.model_validate(dict(fields))


class _ReframeAttempt(BaseModel):
    testcases: list[_ReframeCase]


class _ReframeFile(BaseModel):
    runs: list[_ReframeAttempt]


def _read_reframe(document: object) -> _Results:
    """Read a run report. Only performance variables count, since `time_run` includes the queue."""
    cases = [
        case for attempt in _ReframeFile.model_validate(document).runs for case in attempt.testcases
    ]
    found, failed = _Results(), dict[tuple[str, str], str]()
    for case in cases:
        key = case.name, case.work
        # A case that missed its reference is the very slowdown that is looked for.
        if case.result in ("pass", "success") or case.fail_phase == "performance":
            failed.pop(key, None)
            _add_reframe_case(found, _COPY.sub("", case.name), case)
        elif case.result not in ("skip", "skipped", "xfail"):
            failed[key] = f"{case.name} failed in its {case.fail_phase or 'setup'} phase"
    found.lost += failed.values()
    if not found.runs and not found.lost:
        raise ValueError("none of its tests has a performance variable. Give them one.")
    return found


def _add_reframe_case(found: _Results, name: str, case: _ReframeCase) -> None:
    node = "+".join(sorted(case.nodes or [UNNAMED]))
    variables = list(case.variables)
    if case.fail_phase and not variables:
        found.lost.append(f"{name} failed before it gave its performance variables")
    for each in variables:
        benchmark, unit = f"{name}.{each.name}", each.unit or "no unit"
        better = direction(unit, each.reference, each.thres_lower, each.thres_upper)
        if not each.value or not each.value > 0:
            found.lost.append(f"{benchmark} has the value {each.value}")
        elif not better:
            found.lost.append(
                f"neither the unit of {benchmark} ({unit}) nor a reference with one bound says "
                "whether higher or lower is better"
            )
        else:
            run = _metric(benchmark, each.value, unit, better)
            started = case.job_completion_time or ""
            found.runs.append(run._replace(node=node, work=case.work, started=started))
