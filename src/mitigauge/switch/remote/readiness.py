"""What the method remote needs of Slurm and of this user."""

import getpass
from collections.abc import Iterator, Mapping

from mitigauge.node.finding import Finding
from mitigauge.node.slurm.client import Slurm
from mitigauge.node.slurm.replies import PRODUCTION_FEATURE, Node
from mitigauge.settings.site import Site
from mitigauge.settings.values import fold_nodes
from mitigauge.switch.controller import is_privileged
from mitigauge.switch.remote.adaptors import adaptor_of
from mitigauge.switch.remote.reboots import slurm_can_reboot


def findings(
    site: Site, slurm: Slurm, config: dict[str, str], nodes: Mapping[str, Node]
) -> Iterator[Finding]:
    user, adaptor = getpass.getuser(), adaptor_of(site, {})
    if is_privileged(slurm, config):
        yield Finding("ok", f"{user} may drain and resume nodes, which each reboot needs.")
    else:
        yield Finding(
            "error",
            f"Each reboot drains and resumes the nodes, and {user} may not do that.",
            f"Run as root or SlurmUser, or: sacctmgr modify user {user} set AdminLevel=Admin",
        )
    if labelled := [name for name, node in nodes.items() if PRODUCTION_FEATURE in node.available]:
        yield Finding(
            "error",
            f"{fold_nodes(labelled)} has mitigauge's bundle, which would undo a remote request.",
            'Choose the boot.method that the bundle was made for, such as "grub".',
        )
    elif slurm_can_reboot(config, adaptor):
        yield Finding("ok", "Slurm's RebootProgram will reboot the nodes.")
    elif adaptor.can_reboot:
        yield Finding("ok", "mitigauge will reboot the nodes from this machine.")
    else:
        yield Finding(
            "error",
            "slurm.conf has no RebootProgram, so nothing can reboot the nodes.",
            "Set boot.reboot_command to a program that does it from this machine.",
        )
