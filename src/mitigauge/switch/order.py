"""What restoring needs to know of a campaign, and the folder in which processes pass it on."""

import contextlib
import os
import time
from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel

from mitigauge.node.files import write_json
from mitigauge.node.slurm.drains import Drain

FOLDER = "restore"
#: As a node's `right_after`: a test boot may still be its next one.
NEVER = float(2**53)


class Order(BaseModel, frozen=True):
    """It holds facts only. Commands come from a site file, which the caller has chosen to trust."""

    #: The names of the jobs that could take a node into a test boot again.
    job_names: list[str] = []
    #: The nodes that may have been in a test boot.
    touched: frozenset[str] = frozenset()
    #: For nodes whose boots Slurm does not show: the time from which any boot is the right one.
    right_after: dict[str, float] = {}
    #: Other people's drains, which Slurm can forget at a reboot.
    drains: dict[str, Drain] = {}

    def joined(self, other: "Order") -> "Order":
        later = {n: max(t, self.right_after.get(n, t)) for n, t in other.right_after.items()}
        return Order(
            job_names=list(dict.fromkeys([*self.job_names, *other.job_names])),
            touched=self.touched | other.touched,
            right_after=self.right_after | later,
            drains=self.drains | other.drains,
        )

    def entering(self, nodes: Collection[str], is_shown: bool) -> "Order":
        """Return the order for nodes that may enter a test boot, which Slurm may not show."""
        unknown = {} if is_shown else dict.fromkeys(nodes, NEVER)
        return self.joined(Order(touched=frozenset(nodes), right_after=unknown))

    def without(self, nodes: Collection[str]) -> "Order":
        """Return the order as it is once some nodes are back."""
        right_after = {name: time for name, time in self.right_after.items() if name not in nodes}
        changes = {"touched": self.touched.difference(nodes), "right_after": right_after}
        return self.model_copy(update=changes)


class RestoreFolder:
    """Its order lets `mitigauge restore` finish the job after the login node has died."""

    def __init__(self, path: Path):
        self.path = path
        #: A living campaign keeps changing this file's time.
        self.sign = path / "alive"
        self._order, self._done, self._stop = (path / n for n in ("order.json", "done", "stop"))

    def open(self, order: Order) -> None:
        self.path.mkdir(exist_ok=True)
        for path in (self._stop, self._done):
            path.unlink(missing_ok=True)
        self.save(order)
        self.sign.touch()

    def save(self, order: Order) -> None:
        write_json(str(self._order), order.model_dump(mode="json"))

    def order(self) -> Order | None:
        """Return the order of a campaign that has not given its nodes back."""
        try:
            return Order.model_validate_json(self._order.read_bytes())
        except (OSError, ValueError):
            return None

    def strike_out(self, nodes: Collection[str]) -> None:
        """Note that some nodes are back, so that no later restoring drains them again."""
        with contextlib.suppress(OSError):
            if (order := self.order()) and (left := order.without(nodes)).touched:
                self.save(left)
            elif order:
                # A rename works on a full disk too.
                self._order.rename(self._done)

    def is_closed(self) -> bool:
        return os.path.exists(self._done)

    def give_sign(self) -> None:
        now = time.time_ns()
        os.utime(self.sign, ns=(now, now))

    def last_sign(self) -> int | None:
        """Return the time of the last sign of life, or None if it cannot be read."""
        try:
            # Opening a file makes NFS read its time anew.
            with self.sign.open() as file:
                return os.fstat(file.fileno()).st_mtime_ns
        except OSError:
            return None

    def stop_campaign(self) -> None:
        """Tell a mitigauge that is still alive to boot nothing more."""
        with contextlib.suppress(OSError):
            self._stop.touch()

    def is_stopped(self) -> bool:
        # Listing the folder makes NFS look again.
        return self._stop.name in os.listdir(self.path)
