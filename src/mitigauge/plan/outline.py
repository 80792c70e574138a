"""As much of a record as a running campaign needs. The states and runs would fill its memory."""

from collections.abc import Iterable
from dataclasses import dataclass

from mitigauge.node.job.metrics import asked_as
from mitigauge.node.schema import Record
from mitigauge.plan.layout import Cell


@dataclass(frozen=True)
class Outline:
    id: str
    round: int
    #: Of the configuration.
    label: str
    check: str
    group: int
    status: str
    reason: str
    seconds: float
    boot_ids: dict[str, str | None]
    #: Of the nodes that were in a wrong state.
    faults: dict[str, str]
    statuses: dict[Cell, str]

    @classmethod
    def of(cls, record: Record, label: str) -> "Outline":
        nodes = record["nodes"].items()
        return cls(
            id=record["id"],
            round=record["round"] or 0,
            label=label,
            check=record["check"],
            group=record["group"],
            status=record["status"],
            reason=record["reason"] or "",
            seconds=record["seconds"],
            boot_ids={name: seen["before"]["boot_id"] for name, seen in nodes},
            faults={name: "\n".join(seen["faults"]) for name, seen in nodes if seen["faults"]},
            statuses={
                (asked_as(each), tuple(each["nodes"])): each["status"]
                for each in record["measurements"]
            },
        )


def cells(records: Iterable[Outline], *statuses: str) -> set[Cell]:
    return {cell for r in records for cell, status in r.statuses.items() if status in statuses}
