"""Reads Slurm's reservations, and finds the one in which a job can reach its nodes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from mitigauge.jobs.options import node_names
from mitigauge.node.slurm import names, replies
from mitigauge.node.slurm.client import Slurm


@dataclass(frozen=True)
class Reservation:
    name: str
    nodes: frozenset[str]
    #: Empty where it admits accounts or groups instead.
    users: frozenset[str]
    flags: frozenset[str]
    #: In seconds since 1970.
    start: int
    end: int
    is_active: bool
    has_whole_nodes: bool = True

    @property
    def is_campaigns(self) -> bool:
        """Say whether mitigauge made it, to hold the nodes of the campaign of that name."""
        return names.is_campaign(self.name)


def read_reservations(slurm: Slurm) -> dict[str, Reservation]:
    return {
        name: Reservation(
            name=name,
            nodes=frozenset(node_names(row.get("Nodes", ""))),
            users=replies.words(row.get("Users", "")),
            flags=replies.words(row.get("Flags", "")),
            start=replies.seconds(row.get("StartTime", "")),
            end=replies.seconds(row.get("EndTime", "")),
            is_active=row.get("State") == "ACTIVE",
            has_whole_nodes="CoreIDs" not in row,
        )
        for name, row in slurm.show("reservation").items()
    }


def for_job(
    known: Mapping[str, Reservation], nodes: Collection[str], sites: str | None
) -> str | None:
    """Return mitigauge's own reservation of these nodes, else the site's while that is active."""
    usable = [r for r in known.values() if r.is_active and r.nodes.issuperset(nodes)]
    if own := [each.name for each in usable if each.is_campaigns]:
        return own[0]
    return sites if any(each.name == sites for each in usable) else None
