"""The method `manual`: a person reboots the nodes, and only the bundle's guard is used."""

from collections.abc import Iterator, Sequence

from mitigauge.jobs.queue import Queue
from mitigauge.node.finding import Finding
from mitigauge.node.schema import ExpectedBundle
from mitigauge.settings.configurations import Configuration
from mitigauge.switch.bundle import files, settings
from mitigauge.switch.interface import Cluster, Switch
from mitigauge.switch.order import Order
from mitigauge.switch.route import Route


class ManualSwitch(Switch):
    uses_bundle = True

    def check(self, boots: Sequence[Configuration], cluster: Cluster) -> Iterator[Finding]:
        if self._needs_guard(boots):
            yield from settings.guard(self.site, cluster.config)

    def expected_bundle(self, boots: Sequence[Configuration]) -> ExpectedBundle | None:
        return files.expected_bundle(self.site, boots) if self._needs_guard(boots) else None

    def leave(self, queue: Queue, order: Order) -> Route:
        return Route()

    def _needs_guard(self, boots: Sequence[Configuration]) -> bool:
        is_shared = not (self.site.is_local or self.site.slurm.dedicated)
        return is_shared and any(each.weakened for each in boots)
