"""The Switch for the bundle: a job that asks for a boot's feature has Slurm reboot its nodes."""

from collections.abc import Iterator, Sequence

from mitigauge.jobs.queue import Queue
from mitigauge.node.finding import Finding
from mitigauge.node.schema import ExpectedBundle
from mitigauge.node.slurm import reboot
from mitigauge.node.slurm.drains import ForeignDrains
from mitigauge.node.slurm.reboot import Command
from mitigauge.node.slurm.replies import PRODUCTION_FEATURE, Node
from mitigauge.settings.configurations import Configuration
from mitigauge.switch.bundle import files, settings
from mitigauge.switch.decision import Known
from mitigauge.switch.interface import Cluster, Switch
from mitigauge.switch.order import Order
from mitigauge.switch.route import Failures, Route, unheard


class BundleSwitch(Switch):
    uses_bundle = True
    shows_boot = True

    def check(self, boots: Sequence[Configuration], cluster: Cluster) -> Iterator[Finding]:
        if features := [feature for each in boots for feature in each.features]:
            yield from settings.findings(self.site, cluster, [PRODUCTION_FEATURE, *features])

    def expected_bundle(self, boots: Sequence[Configuration]) -> ExpectedBundle | None:
        is_needed = any(each.features for each in boots)
        return files.expected_bundle(self.site, boots) if is_needed else None

    def leave(self, queue: Queue, order: Order) -> Route:
        return _WayBack(queue)


class _WayBack(Route):
    can_reboot = True
    shows_boot = True
    constraint = PRODUCTION_FEATURE

    def __init__(self, queue: Queue):
        self._queue = queue

    def reboot(self, nodes: Sequence[Node], foreign: ForeignDrains) -> Failures:
        commands = {
            node.name: reboot.into_production(foreign.known.get(node.name)) for node in nodes
        }
        foreign.note_own_reboot(name for name in commands if name not in foreign.known)
        self._queue.retry(lambda: reboot.run_all(self._queue.slurm, commands))
        return unheard(nodes)

    def by_hand(self, known: Known) -> list[Command]:
        needs_reboot = known.is_owed or known.is_right is False or known.node.has("INVALID_REG")
        if needs_reboot or (known.node.is_out_of_service and not known.drain):
            return reboot.into_production(known.drain)
        return super().by_hand(known)
