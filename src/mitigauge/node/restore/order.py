"""A campaign's restore folder: what restoring needs, and the signs that pass between processes."""

import contextlib
import json
import os
import time
from typing import Dict, List, NamedTuple, Optional

from mitigauge.node.arguments import Rules
from mitigauge.node.files import write_json
from mitigauge.node.schema import Expectation
from mitigauge.node.slurm.drains import Drain

FOLDER = "restore"
#: The time of this file is when the restore job is due.
DUE = "due"


class Order(NamedTuple):
    #: The names of the jobs that could weaken a node again. Its own jobs are named after the first.
    job_names: List[str]
    #: The nodes that a campaign may have put into a test boot.
    touched: List[str]
    #: Each node's production, where it was read before the campaign.
    expectations: Dict[str, Expectation]
    rules: Rules
    #: Whether mitigauge has the nodes rebooted. If not, a person does it.
    reboots: bool
    #: Whether the boots are set from the login node, and the nodes that were asked for one.
    is_remote: bool
    requested: List[str]
    max_reboots: Optional[int]
    nodes_per_job: int
    boot_seconds: float
    restore_seconds: float
    job_minutes: float
    #: For sbatch, apart from the reservation and the constraint.
    options: List[str]
    reservation: Optional[str]
    #: The site's own constraint, as a list of features.
    features: List[str]
    slurm_bin: Optional[str]
    #: Starts mitigauge's code on a node.
    python: List[str]


class RestoreFolder:
    def __init__(self, path: str):
        self.path = path
        self._order, self._due, self._stop, self._drains = (
            os.path.join(path, name) for name in ("order.json", DUE, "stop", "drains.json")
        )

    def open(self, order: Order) -> None:
        os.makedirs(self.path, exist_ok=True)
        self._remove(self._stop)
        write_json(self._order, order._asdict())
        open(self._due, "a").close()
        self.set_due(order.restore_seconds)

    def close(self) -> None:
        """Once every node is back."""
        self._remove(self._order, self._due, self._drains)

    def order(self) -> Optional[Order]:
        try:
            with open(self._order) as file:
                return Order(**json.load(file))
        except (OSError, ValueError, TypeError):
            return None

    def update(self, order: Order) -> None:
        write_json(self._order, order._asdict())

    def set_due(self, seconds_from_now: float) -> None:
        """By the file's time, which can be set on a full disk too."""
        due = time.time() + seconds_from_now
        os.utime(self._due, (due, due))

    def due(self) -> float:
        # Opening a file makes NFS read its time anew.
        with open(self._due) as file:
            return os.fstat(file.fileno()).st_mtime

    def seconds_until_due(self) -> Optional[float]:
        try:
            return self.due() - time.time()
        except OSError:
            return None

    def stop_campaign(self) -> None:
        """Tells a mitigauge that is still alive to boot nothing more."""
        with contextlib.suppress(OSError):
            open(self._stop, "w").close()

    def is_stopped(self) -> bool:
        # Listing the folder makes NFS look again.
        return os.path.basename(self._stop) in os.listdir(self.path)

    def drains(self) -> Dict[str, Drain]:
        try:
            with open(self._drains) as file:
                return {name: Drain(*drain) for name, drain in json.load(file).items()}
        except (OSError, ValueError, TypeError):
            return {}

    def save_drains(self, drains: Dict[str, Drain]) -> None:
        write_json(self._drains, drains)

    def _remove(self, *paths: str) -> None:
        for path in paths:
            with contextlib.suppress(OSError):
                os.remove(path)
