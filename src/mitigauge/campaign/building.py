"""Runs a build as a job, on a node of the right architecture and in its production boot."""

import math
import secrets
import shlex
from collections.abc import Sequence

from mitigauge.campaign.session import queue_of
from mitigauge.errors import MeasurementError
from mitigauge.jobs.options import access
from mitigauge.jobs.states import await_file, why_silent
from mitigauge.node.slurm.replies import PRODUCTION_FEATURE
from mitigauge.store.folder import Folder
from mitigauge.switch.methods import switch_of


def working_nodes(folder: Folder, among: Sequence[str], count: int) -> list[str]:
    lost = queue_of(folder).unusable(among)
    found = [node for node in among if node not in lost][:count]
    if len(found) < count:
        why = "; ".join(f"{name} is {node.condition}" for name, node in lost.items())
        raise MeasurementError(f"Too few nodes of this architecture are left: {why}.")
    return found


def run_in_production(
    folder: Folder, command: str, nodes: Sequence[str], purpose: str, options: Sequence[str] = ()
) -> int:
    """Run shell text as a job, and return its exit code. `options` replace the usual ones."""
    script = folder.work / "service-jobs" / f"build-{secrets.token_hex(4)}.sh"
    script.parent.mkdir(exist_ok=True)
    answer, log = script.with_suffix(".answer"), script.with_suffix(".log")
    script.write_text(f"#!/bin/bash\n(\n{command}\n)\necho $? >{shlex.quote(str(answer))}\n")
    queue, minutes = queue_of(folder), math.ceil(folder.site.limits.job_minutes)
    usual = access(folder.site, switch_of(folder.site).constraint(production_feature(folder)))
    options = [*(options or usual), f"--time={minutes}", f"--output={log.name}"]
    number = queue.submit(script, nodes, purpose, options)
    queue.wait([number])
    if not (code := await_file([answer], ending := queue.endings[number])):
        raise MeasurementError(f"The job for {purpose} did not finish. {why_silent(ending, log)}")
    return int(code)


def production_feature(folder: Folder) -> str | None:
    """Return the feature of the production boot, or None where a person reboots the nodes."""
    return None if folder.is_manual else PRODUCTION_FEATURE
