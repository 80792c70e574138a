"""`expire`, the controller's ResvEpilog: reboots the nodes that a reservation left labelled."""

from typing import List

from mitigauge.node.boot import boots, chain, daemon
from mitigauge.node.boot.failure import BootError
from mitigauge.node.slurm import reboot
from mitigauge.node.slurm.client import Slurm
from mitigauge.node.slurm.drains import foreign_drain
from mitigauge.node.slurm.replies import Node


def _left_behind(slurm: Slurm, reservation: str) -> List[Node]:
    labelled = [node for node in slurm.all_nodes() if node.is_in_test_boot]
    rows = slurm.show("reservation")
    if reservation in rows:
        its = set(slurm.hostnames(rows[reservation].get("Nodes", "")))
        return [node for node in labelled if node.name in its]
    # Slurm may purge a reservation as it starts this epilog. Its nodes are then unknown, so
    # take every labelled node that no reservation protects.
    active = (row.get("Nodes", "") for row in rows.values() if row.get("State") == "ACTIVE")
    protected = {name for nodelist in active for name in slurm.hostnames(nodelist)}
    return [node for node in labelled if node.name not in protected]


def main(folder: str, arguments: List[str]) -> int:
    if len(arguments) != 1:
        raise BootError("expected one argument, the name of the reservation that has ended.")
    try:
        slurm = Slurm(daemon.commands_folder(boots.load(folder).slurm_bin, daemon.program()))
        nodes = _left_behind(slurm, arguments[0])
        wanted = {node.name: reboot.into_production(foreign_drain(node)) for node in nodes}
        reboot.run_all(slurm, wanted)
    finally:
        code = chain.run_sites_own(folder, "expire", arguments)
    return code
