"""The runs that are read from another tool's file."""

from dataclasses import dataclass, field
from typing import NamedTuple

from mitigauge.node.job.metrics import LARGEST, SMALLEST, as_seconds
from mitigauge.store.study import LONGEST_SECONDS, SHORTEST_SECONDS, UNNAMED


class Run(NamedTuple):
    """Some of the columns of Study.runs."""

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
class Found:
    runs: list[Run] = field(default_factory=list)
    #: A sentence on each result that the file has and that cannot be used.
    lost: list[str] = field(default_factory=list)


def timed(benchmark: str, seconds: float, cure: str = "Correct it, or remove it.") -> Run:
    if not SHORTEST_SECONDS <= seconds <= LONGEST_SECONDS:
        raise ValueError(f"{benchmark} has a time of {seconds:g} seconds. {cure}")
    return Run(benchmark, seconds)


def metric(benchmark: str, value: float, unit: str, better: str) -> Run:
    if not SMALLEST <= value <= LARGEST:
        raise ValueError(f"{benchmark} has a value of {value:g} {unit}. Correct it, or remove it.")
    return Run(benchmark, as_seconds(value, better), value, unit, better)
