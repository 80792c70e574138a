"""Reads the state of nodes through Slurm, one job a group."""

import contextlib
import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mitigauge.jobs.queue import Queue
from mitigauge.jobs.workspace import Workspace, answer_of
from mitigauge.node.facts import Facts
from mitigauge.node.restore.jobs import NFS_SECONDS
from mitigauge.node.schema import Inspection, State, StateJobSpec
from mitigauge.node.slurm.drains import is_lost
from mitigauge.node.state import read_state
from mitigauge.plan import layout


@dataclass
class Readings:
    states: dict[str, State] = field(default_factory=dict)
    inspections: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    facts: dict[str, Facts] = field(default_factory=dict)
    #: Why a node gave no state, or was refused.
    silent: dict[str, str] = field(default_factory=dict)

    @property
    def usable(self) -> dict[str, State]:
        return {node: state for node, state in self.states.items() if node not in self.silent}


def await_file(places: Sequence[Path], ending: str) -> bytes | None:
    """What a job wrote. One that completed has written it, even if it does not show yet."""
    limit = time.monotonic() + NFS_SECONDS * ("COMPLETED" in ending)
    while True:
        for path in places:
            with contextlib.suppress(FileNotFoundError):
                # Listing the folder makes NFS look again.
                os.listdir(path.parent)
                return path.read_bytes()
        if time.monotonic() >= limit:
            return None
        time.sleep(1)


def why_silent(ending: str, log: Path) -> str:
    if log.exists():
        return " ".join([ending, *log.read_text(errors="replace").strip().splitlines()[-3:]])
    if " is FAILED" in ending:
        return f"{ending} It left no log: nodes must be able to write {log.parent} (paths.work)."
    return ending


def boot_in_waves(queue: Queue, space: Workspace, nodes: Sequence[str], feature: str) -> list[str]:
    """Where not all may reboot at once: a chain of jobs, each booting its share."""
    most, chain = queue.site.slurm.max_reboots, list[str]()
    if most and len(nodes) > most and not queue.site.is_remote:
        for start in range(0, len(nodes), most):
            wave = list(nodes[start : start + most])
            script = space.state_script(wave, {})
            chain.append(queue.service_job(script, wave, "boot", feature, after=chain[-1:]))
    return chain


def read_states(
    queue: Queue,
    space: Workspace,
    nodes: Sequence[str],
    feature: str | None,
    inspect: Inspection | None = None,
    look_for: Sequence[str] = (),
) -> Readings:
    if queue.site.is_local:
        return Readings(states={nodes[0]: read_state()})
    found, known = Readings(), queue.nodes(nodes)
    found.silent = {
        name: f"Slurm has it as {n.condition}." for name, n in known.items() if is_lost(n)
    }
    nodes = [node for node in nodes if node not in found.silent]
    if feature:
        queue.wait(
            boot_in_waves(
                queue, space, [n for n in nodes if feature not in known[n].active], feature
            )
        )
    groups = layout.groups(nodes, queue.site.slurm.nodes_per_job)
    spec = StateJobSpec(inspect=inspect, look_for=list(look_for))
    failed = _ask(found, queue, space, groups, feature, spec)
    # One bad node fails its whole group; asked alone, the others answer.
    singly = [[node] for group in failed if len(group) > 1 for node in group]
    _ask(found, queue, space, singly, feature, spec)
    found.silent = {node: why for node, why in found.silent.items() if node not in found.states}
    return found


def _ask(
    found: Readings,
    queue: Queue,
    space: Workspace,
    groups: list[list[str]],
    feature: str | None,
    spec: StateJobSpec,
) -> list[list[str]]:
    scripts = [space.state_script(group, spec) for group in groups]
    jobs = [
        queue.service_job(script, group, "reading the state", feature)
        for script, group in zip(scripts, groups, strict=True)
    ]
    queue.wait(jobs)
    failed = []
    for script, group, job in zip(scripts, groups, jobs, strict=True):
        if data := await_file([answer_of(script)], queue.endings[job]):
            answer = json.loads(data)
            found.states |= answer["states"]
            found.inspections |= answer.get("inspections", {})
            found.facts |= answer.get("facts", {})
        else:
            why = why_silent(queue.endings[job], script.with_suffix(".log"))
            found.silent |= dict.fromkeys(group, why)
            failed.append(group)
    return failed
