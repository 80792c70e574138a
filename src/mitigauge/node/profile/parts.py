"""Each rank leaves its part of a profile in a shared folder, with no lock and no waiting."""

import json
import os
import zlib
from typing import List, Mapping, NamedTuple, Optional

from mitigauge.node.files import write_json
from mitigauge.node.schema import RankProfile

# A launcher's variables for the rank and their number, and those that tell its launches apart.
# Slurm comes last: ranks that mpirun starts inside a job have its variables too, and wrongly.
_LAUNCHERS = (
    (
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        ("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"),
    ),
    ("PMI_RANK", "PMI_SIZE", ("PMI_JOBID",)),
    (
        "SLURM_PROCID",
        "SLURM_STEP_NUM_TASKS",
        ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"),
    ),
)


class RankPlace(NamedTuple):
    rank: int
    ranks: int
    #: The same on all ranks of one launch, or "" where the launcher gives nothing of the kind.
    launch: str


def place_in(environment: Mapping[str, str]) -> Optional[RankPlace]:
    for rank_name, size_name, names in _LAUNCHERS:
        rank, ranks = environment.get(rank_name, ""), environment.get(size_name, "")
        if rank.isdecimal() and ranks.isdecimal() and int(rank) < int(ranks):
            marks = " ".join(environment.get(name, "") for name in names).strip()
            return RankPlace(
                int(rank), int(ranks), marks and f"{zlib.crc32(os.fsencode(marks)):08x}"
            )
    return None


def part_path(folder: str, name: object) -> str:
    return os.path.join(folder, f"rank-{name}.json")


def write_part(path: str, place: RankPlace, part: RankProfile) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    write_json(path, dict(part, rank=place.rank, of_ranks=place.ranks))


def part_names(folder: str) -> List[str]:
    try:
        return [name for name in os.listdir(folder) if name.startswith("rank-")]
    except OSError:
        return []


def read_parts(folder: str) -> List[RankProfile]:
    parts: List[RankProfile] = []
    for name in part_names(folder):
        with open(os.path.join(folder, name)) as file:
            parts.append(json.load(file))
    return sorted(parts, key=lambda part: part["rank"])
