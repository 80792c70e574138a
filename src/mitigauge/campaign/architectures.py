"""Which nodes can share a binary, and how a site's own checks are placed on them."""

import json
import re
from pathlib import Path

from pydantic import BaseModel

from mitigauge.node.files import write_json
from mitigauge.node.schema import State
from mitigauge.settings.layout import Unit
from mitigauge.store.folder import Folder


class Prepared(BaseModel):
    """What preparing a site's checks on one architecture showed."""

    #: By benchmark, how many nodes one run spans.
    nodes: dict[str, int] = {}
    #: By benchmark, why it cannot be measured.
    obstacles: dict[str, str] = {}
    #: By check, the performance variables of which it is not known whether more is better.
    unclear: dict[str, list[str]] = {}


def architecture_of(state: State) -> str:
    """With the CPU's signature, since -march=native tells one generation from the next."""
    return re.sub(r"[^\w-]", "_", f"{state['architecture']}-{state['cpu']['signature']}")


def note_architectures(folder: Folder, found: dict[str, State]) -> None:
    """A node keeps its place, and a later one joins the end, so that groups of nodes stay fixed."""
    known, states = _by_node(folder), folder.production_states() | found
    new = {n: architecture_of(states[n]) for n in folder.plan.nodes if n in states}
    write_json(str(_file(folder)), known | new | known)


def architectures(folder: Folder) -> dict[str, list[str]]:
    """The nodes of each. It is empty until their states have been read."""
    found: dict[str, list[str]] = {}
    for node, architecture in _by_node(folder).items():
        found.setdefault(architecture, []).append(node)
    return found


def _file(folder: Folder) -> Path:
    return folder.work / "architectures.json"


def _by_node(folder: Folder) -> dict[str, str]:
    return dict(json.loads(_file(folder).read_bytes())) if _file(folder).exists() else {}


def prepared_file(folder: Folder, architecture: str) -> Path:
    return folder.work / "suite" / architecture / "prepared.json"


def prepared(folder: Folder, architecture: str) -> Prepared:
    file = prepared_file(folder, architecture)
    return Prepared.model_validate_json(file.read_bytes()) if file.exists() else Prepared()


def alike(folder: Folder, nodes: list[str]) -> list[list[str]]:
    """Controls never share a run with nodes that will be flashed."""
    kinds = ([n for n in nodes if (n in folder.plan.controls) == kind] for kind in (False, True))
    return list(filter(None, kinds))


def units_on(folder: Folder, nodes: list[str], span: int) -> list[Unit]:
    """Where there are too few nodes each stands alone, and its record says why it was skipped."""
    units: list[Unit] = []
    for some in alike(folder, nodes):
        size = span if span <= len(some) else 1
        units += zip(*[iter(some)] * size, strict=False)
    return units


def suite_units(folder: Folder) -> dict[str, list[Unit]]:
    """By benchmark."""
    units: dict[str, list[Unit]] = {}
    for architecture, nodes in architectures(folder).items():
        for name, span in prepared(folder, architecture).nodes.items():
            units.setdefault(name, []).extend(units_on(folder, nodes, span))
    return units
