"""The nodes of one attempt at a boot, as a site's checks find them."""

from mitigauge.campaign.session import queue_of
from mitigauge.campaign.step import BootStep
from mitigauge.jobs.states import read_states
from mitigauge.jobs.workspace import Workspace
from mitigauge.node.slurm.drains import is_lost
from mitigauge.store.folder import Folder
from mitigauge.switch.methods import switch_of


class Boot:
    def __init__(self, folder: Folder, step: BootStep):
        """Made before the attempt's first job."""
        self._folder, self._step, self.queue = folder, step, queue_of(folder)
        self._earlier = {record.id for record in folder.records()}

    def bring_up(self) -> None:
        """All at once. Each job here has few nodes, and they would reboot one after another."""
        folder = self._folder
        if feature := switch_of(folder.site).constraint(self._step.feature):
            nodes = self.queue.nodes(self.parts_of(self._step).nodes)
            cold = [name for name, node in nodes.items() if feature not in node.active]
            if len(cold) > 1:
                read_states(self.queue, Workspace(folder.site, folder.work), cold, feature)

    def parts_of(self, step: BootStep) -> BootStep:
        """Without the nodes that are lost or wrongly booted: each job would reboot them again."""
        records = self._folder.records_of(step.round, step.label)
        bad = {node for r in records if r.id not in self._earlier for node in r.faults}
        if not self._folder.site.is_local:
            known = self.queue.retry(self.queue.health)
            bad |= {name for name, node in known.items() if is_lost(node)}
        return step.on(set(step.nodes) - bad)


def one_by_one(step: BootStep, benchmark: str) -> list[BootStep]:
    units = step.units.get(benchmark, ())
    return [step.model_copy(update={"units": {benchmark: [unit]}}) for unit in units]
