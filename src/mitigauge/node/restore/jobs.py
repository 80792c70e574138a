"""The jobs that restoring submits: the restore job, and those that read the nodes' state."""

import contextlib
import json
import math
import os
import shlex
import time
from typing import Dict, List, Optional, Sequence, Set

from mitigauge.node.files import write_json
from mitigauge.node.restore.order import Order
from mitigauge.node.schema import State
from mitigauge.node.slurm import names
from mitigauge.node.slurm.client import Slurm
from mitigauge.node.slurm.replies import PRODUCTION_FEATURE, Job, Node

#: How long NFS may go on denying a file that another host has written.
NFS_SECONDS = 65


def _submit(
    slurm: Slurm,
    order: Order,
    folder: str,
    command: List[str],
    options: List[str],
    in_production: bool,
) -> str:
    by_feature = in_production and order.reboots and not order.is_remote
    features = order.features + [PRODUCTION_FEATURE] * by_feature
    options = [*order.options, *options, "--no-requeue", "--output=%j.log"]
    if features:
        options.append("--constraint=" + "&".join(features))
    if order.reservation and slurm.is_active(order.reservation):
        options.append(f"--reservation={order.reservation}")
    line = " ".join(map(shlex.quote, order.python + command))
    return slurm.submit(*options, f"--wrap=exec {line}", cwd=folder)


def submit_restore_job(
    slurm: Slurm, order: Order, folder: str, nodelist: str, seconds: float, attempt: int = 1
) -> str:
    """It starts in `seconds`, on any node, so that no one node can hold it up.

    The first attempt asks for no boot: Slurm holds such a job for good, as BadConstraints, if it
    looks at it while the node is busy.
    """
    minutes = math.ceil(min(order.job_minutes, 3 * order.boot_seconds / 60))
    options = [
        f"--job-name={names.restore_name(order.job_names[0])}",
        f"--comment={names.RESTORE_COMMENT}{nodelist}",
        f"--begin=now+{math.ceil(seconds)}",
        f"--time={minutes}",
        "--ntasks=1",
    ]
    if order.is_remote:
        # No node can set a boot, so the job only keeps other campaigns away.
        options.append("--hold")
    command = ["restore", folder, nodelist, str(attempt)]
    return _submit(slurm, order, folder, command, options, in_production=attempt > 1)


class _Reading:
    def __init__(self, nodes: Sequence[str], answer: str):
        self.nodes, self.answer = nodes, answer
        self.ended: Optional[float] = None


class StateJobs:
    """Each reads some nodes in production. Slurm reboots for it any that it has in a test boot."""

    def __init__(self, slurm: Slurm, order: Order, folder: str):
        self._slurm, self._order, self._folder = slurm, order, folder
        self.name = f"{order.job_names[0]}-verify"
        self._live: Dict[str, _Reading] = {}
        #: For each node, why each of its jobs gave no state.
        self.failures: Dict[str, List[str]] = {}

    def nodes(self) -> Set[str]:
        return {node for reading in self._live.values() for node in reading.nodes}

    def submit(self, nodes: Sequence[str]) -> None:
        """One job, for as many of the nodes as it can take."""
        # One bad node fails its whole job, so after a failure each is read alone.
        untried = [node for node in nodes if node not in self.failures]
        nodes = untried[: self._order.nodes_per_job] or nodes[:1]
        stem = os.path.join(self._folder, f"verify-{os.urandom(4).hex()}")
        place = {"nodes": nodes, "local": False, "slurm_bin": self._order.slurm_bin}
        write_json(f"{stem}.json", dict(place, answer=f"{stem}.answer"))
        options = [
            f"--job-name={self.name}",
            "--comment=verifying production",
            f"--nodelist={','.join(nodes)}",
            f"--nodes={len(nodes)}",
            f"--ntasks={len(nodes)}",
            f"--time={math.ceil(min(5, self._order.job_minutes))}",
        ]
        command = ["job.states", f"{stem}.json"]
        job = _submit(self._slurm, self._order, self._folder, command, options, in_production=True)
        self._live[job] = _Reading(nodes, f"{stem}.answer")

    def collect(self, jobs: Dict[str, Job], nodes: Dict[str, Node]) -> Dict[str, State]:
        """The states that have come in. Cancels the jobs that will not start."""
        states: Dict[str, State] = {}
        for number, reading in list(self._live.items()):
            job = jobs.get(number)
            if job and not job.has_ended:
                if self._will_not_start(job, [nodes[name] for name in reading.nodes]):
                    self._slurm.cancel([number])
                    del self._live[number]
                continue
            reading.ended = reading.ended or time.monotonic()
            try:
                os.listdir(self._folder)
                with open(reading.answer) as file:
                    states.update(json.load(file)["states"])
            except FileNotFoundError:
                ending = job.state if job else "gone"
                if ending == "COMPLETED" and time.monotonic() - reading.ended < NFS_SECONDS:
                    continue
                for name in reading.nodes:
                    why = f"Its state could not be read: a job for that is {ending}."
                    self.failures.setdefault(name, []).append(f"{why} See {self._folder}.")
            del self._live[number]
        return states

    def cancel(self) -> None:
        with contextlib.suppress(OSError):
            self._slurm.cancel(self._live)
        self._live = {}

    def _will_not_start(self, job: Job, nodes: List[Node]) -> bool:
        if job.state in ("RUNNING", "CONFIGURING", "COMPLETING"):
            return any(node.has("DOWN") for node in nodes)
        reservation = self._order.reservation
        return (
            job.state != "PENDING"
            or job.reason.startswith(("BadConstraints", "JobHeld", "ReservationDeleted"))
            or any(node.is_out_of_service for node in nodes)
            or bool(
                reservation
                and job.reason == "Reservation"
                and not self._slurm.is_active(reservation)
            )
        )
