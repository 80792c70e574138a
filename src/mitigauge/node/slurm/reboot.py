"""Writes and runs the scontrol commands that send a node back to production."""

from typing import Dict, List, Optional, Sequence, Tuple

from mitigauge.node.slurm.client import NODES_A_CALL, Slurm, SlurmRefused
from mitigauge.node.slurm.drains import REBOOTING, Drain
from mitigauge.node.slurm.replies import PRODUCTION_FEATURE

#: scontrol's arguments, without the nodes.
Command = Tuple[str, ...]

#: Since 23.02, Slurm refuses a node that comes back with another feature than it has on record.
EXPECT_PRODUCTION: Command = ("update", f"ActiveFeatures={PRODUCTION_FEATURE}")
RESUME: Command = ("update", "State=RESUME")
POWER_UP: Command = ("update", "State=POWER_UP")


def set_drain(drain: Drain) -> Command:
    return ("update", f"State={drain.state}", f"Reason={drain.reason}")


def into_production(drain: Optional[Drain]) -> List[Command]:
    """Return the commands that reboot a node once it is idle.

    It ends in service, unless `drain` is given.
    """
    if drain is None:
        # Drained first, so that no job finds a test boot under production's feature.
        own = set_drain(Drain("DRAIN", REBOOTING))
        return [own, EXPECT_PRODUCTION, ("reboot", "ASAP", "nextstate=RESUME")]
    return [set_drain(drain), EXPECT_PRODUCTION, under_drain(drain)]


def under_drain(drain: Drain) -> Command:
    """Return a reboot that keeps the drain. ASAP would lift it on Slurm 22.05."""
    stay_down = ("nextstate=DOWN",) if drain.state == "DOWN" else ()
    return ("reboot", *stay_down, f"reason={drain.reason}")


def arguments(command: Command, nodelist: str) -> List[str]:
    if command[0] == "update":
        return ["update", f"NodeName={nodelist}", *command[1:]]
    return [*command, nodelist]


def run(slurm: Slurm, command: Command, names: Sequence[str]) -> None:
    for start in range(0, len(names), NODES_A_CALL):
        nodelist = ",".join(names[start : start + NODES_A_CALL])
        try:
            slurm.call("scontrol", *arguments(command, nodelist))
        except SlurmRefused:
            # A restarted Slurm 22.05 knows no feature of a silent node, and it needs none.
            if command != EXPECT_PRODUCTION:
                raise


def alike(commands: Dict[str, List[Command]]) -> Dict[Tuple[Command, ...], List[str]]:
    """Group the nodes that need the same commands."""
    groups: Dict[Tuple[Command, ...], List[str]] = {}
    for name, own in commands.items():
        if own:
            groups.setdefault(tuple(own), []).append(name)
    return groups


def run_all(slurm: Slurm, commands: Dict[str, List[Command]]) -> None:
    """Run each node's commands in their order, with one call for the nodes that need the same."""
    for own, names in alike(commands).items():
        for command in own:
            run(slurm, command, names)
