"""Tracks which nodes can share a binary, and places a site's own checks on them."""

import json
import re
from pathlib import Path

from pydantic import BaseModel

from mitigauge.node.files import write_json
from mitigauge.node.schema import State
from mitigauge.settings.layout import Unit
from mitigauge.store.folder import Folder


class Prepared(BaseModel):
    """This holds what was learnt by preparing a site's checks on one architecture."""

    #: By benchmark, how many nodes one run spans.
    nodes: dict[str, int] = {}
    #: By benchmark, why it cannot be measured.
    obstacles: dict[str, str] = {}
    #: By check, the performance variables of which it is not known whether more is better.
    unclear: dict[str, list[str]] = {}


def architecture_of(state: State) -> str:
    """Name a node's architecture with its CPU's signature, on which -march=native depends."""
    return re.sub(r"[^\w-]", "_", f"{state['architecture']}-{state['cpu']['signature']}")


def note_architectures(folder: Folder, found: dict[str, State]) -> None:
    """Store each node's architecture. New nodes join the end, so that groups stay fixed."""
    known, states = _by_node(folder), folder.production_states() | found
    new = {n: architecture_of(states[n]) for n in folder.plan.nodes if n in states}
    write_json(str(_file(folder)), known | new | known)


def architectures(folder: Folder) -> dict[str, list[str]]:
    """Return the nodes of each architecture, or nothing until their states have been read."""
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
    """Split the controls from the nodes that will be flashed, since they never share a run."""
    kinds = ([n for n in nodes if (n in folder.plan.controls) == kind] for kind in (False, True))
    return list(filter(None, kinds))


def units_on(folder: Folder, nodes: list[str], span: int) -> list[Unit]:
    """Divide nodes into the units of a benchmark that spans `span` of them.

    Where there are too few nodes, each stands alone, and its record says why it was skipped.
    """
    units: list[Unit] = []
    for some in alike(folder, nodes):
        size = span if span <= len(some) else 1
        units += zip(*[iter(some)] * size, strict=False)
    return units


def suite_units(folder: Folder) -> dict[str, list[Unit]]:
    """Return the units of each benchmark of the site's own checks."""
    units: dict[str, list[Unit]] = {}
    for architecture, nodes in architectures(folder).items():
        for name, span in prepared(folder, architecture).nodes.items():
            units.setdefault(name, []).extend(units_on(folder, nodes, span))
    return units
