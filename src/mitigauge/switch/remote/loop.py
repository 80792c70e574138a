"""The restore loop for nodes whose boots Slurm knows nothing of."""

from collections.abc import Callable, Sequence

from mitigauge.jobs.queue import Queue
from mitigauge.node.restore.loop import FAILED, MOST_TRIES, WAITING, Here, RestoreLoop, Status
from mitigauge.node.restore.order import Order
from mitigauge.node.schema import State
from mitigauge.node.slurm.client import SlurmRefused, SlurmSilent
from mitigauge.node.slurm.drains import Drain
from mitigauge.node.slurm.replies import PRODUCTION_FEATURE, Node
from mitigauge.switch.bundle.files import boots_of
from mitigauge.switch.remote.adaptors import adaptor_of
from mitigauge.switch.remote.reboots import Reboot


class RemoteRestoreLoop(RestoreLoop):
    """It reboots each node that was asked for a test boot, or that a job finds in one."""

    def __init__(
        self,
        queue: Queue,
        order: Order,
        folder: str,
        names: Sequence[str],
        faults: Callable[[str, State], list[str]],
        known_drains: dict[str, Drain],
    ):
        super().__init__(queue.slurm, order, folder, names, faults, known_drains)
        self._queue, self._adaptor = queue, adaptor_of(queue.site, {})
        self._production = boots_of(queue.site)[PRODUCTION_FEATURE]
        self._to_reboot: list[str] = []
        self._failures: dict[str, str] = {}

    def run(self, here: Here | None = None) -> bool:
        # First, since it needs no Slurm, and since a node in production may still have a request.
        # Where it fails, the node's reboot tries again and reports it.
        self._adaptor.withdraw(list(self.statuses))
        return super().run(here)

    def _needs_reboot(self, node: Node, drain: Drain | None) -> bool:
        name = node.name
        is_owed = name in self._order.requested and not self._reboots[name]
        is_wrong = bool(self._faults.get(name)) and self._reboots[name] < MOST_TRIES - 1
        return is_owed or is_wrong or name in self._failures or self._is_unfit(node, drain)

    def _reboot(self, node: Node, drain: Drain | None, is_being_read: bool) -> Status:
        if node.name in self._failures:
            return Status(FAILED, self._failures[node.name])
        if self._reboots[node.name] >= MOST_TRIES:
            return Status(FAILED, f"After {MOST_TRIES} reboots Slurm has it as {node.condition}.")
        self._to_reboot.append(node.name)
        return Status(WAITING, "It is being rebooted.")

    def _is_known(self, name: str) -> bool:
        return name in self._order.touched or bool(self._reboots[name])

    def _run_commands(self) -> None:
        super()._run_commands()
        names, self._to_reboot = self._to_reboot, []
        try:
            reboot = Reboot(self._queue, self._adaptor, self._production)
            self._failures |= reboot.run(names, self._drains.known)
        except SlurmSilent:
            raise
        except SlurmRefused as error:
            why = f"This user may not take it out of service to reboot it. {error}"
            self._failures |= dict.fromkeys(names, why)
        self._reboots.update(names)
        for name in names:
            self._faults.pop(name, None)
