"""Parses what Slurm says of jobs and nodes."""

import re
from typing import Dict, FrozenSet, NamedTuple

_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
_ENDED |= {"OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}

FEATURE_PREFIX = "mg_"
PRODUCTION_FEATURE = "mg_normal"


class Job(NamedTuple):
    id: str
    name: str
    state: str
    #: The nodes that it asked for, in Slurm's range syntax.
    nodelist: str
    #: The earliest that it may start, in seconds since 1970; 0 where Slurm does not know.
    eligible: int
    folder: str
    #: What the job is for, in words.
    comment: str
    reason: str

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


class Node(NamedTuple):
    name: str
    #: The base state and its flags, such as IDLE and DRAIN.
    states: FrozenSet[str]
    reason: str = ""
    active: FrozenSet[str] = frozenset()
    available: FrozenSet[str] = frozenset()
    partitions: FrozenSet[str] = frozenset()
    #: When the reason was given, and when the node booted, in seconds since 1970; else 0.
    reason_time: int = 0
    boot_time: int = 0
    #: When its slurmd started, by the node's own clock; else 0.
    slurmd_time: int = 0
    #: Since slurmctld last started. Until then Slurm 22.05 knows none of the node's features.
    has_registered: bool = True
    #: As slurm.conf declares them.
    cpus: int = 0
    threads_per_core: int = 1
    memory_mib: int = 0

    def has(self, *states: str) -> bool:
        return not self.states.isdisjoint(states)

    @property
    def is_out_of_service(self) -> bool:
        return self.has("DOWN", "DRAIN", "FAIL", "FUTURE", "INVALID_REG")

    @property
    def is_rebooting(self) -> bool:
        """Say whether `scontrol reboot` is at work. Slurm shows DOWN for the whole boot."""
        return self.has("REBOOT_REQUESTED", "REBOOT_ISSUED")

    @property
    def is_booting(self) -> bool:
        """Say whether it is booting or silent. Slurm cannot tell a crash from a boot."""
        return self.has("POWERING_UP", "REBOOT_ISSUED", "NOT_RESPONDING")

    @property
    def is_off(self) -> bool:
        """Say whether power saving has switched it off, and is not switching it on."""
        return self.has("POWERED_DOWN") and not self.has("POWERING_UP")

    @property
    def is_silent(self) -> bool:
        """Whether it should be up, and Slurm has yet to hear from it."""
        return not self.is_off and (self.is_booting or not self.has_registered)

    @property
    def has_missed_reboot(self) -> bool:
        """Say whether Slurm gave up waiting, so that the node may still be in its old boot."""
        return self.reason.endswith("reboot timed out")

    @property
    def is_busy(self) -> bool:
        return self.has("ALLOCATED", "MIXED", "COMPLETING")

    @property
    def is_in_test_boot(self) -> bool:
        return any(each.startswith(FEATURE_PREFIX) for each in self.active - {PRODUCTION_FEATURE})

    @property
    def condition(self) -> str:
        return "+".join(sorted(self.states)) + (f" ({self.reason})" if self.reason else "")


def words(text: str) -> FrozenSet[str]:
    return frozenset(re.split("[,+]", text.strip())) - {"", "(null)"}


def states(text: str) -> FrozenSet[str]:
    return words(text.upper().replace("*", "+NOT_RESPONDING"))


def seconds(text: str) -> int:
    return int(text) if text.isdigit() else 0


def fields(line: str) -> Dict[str, str]:
    """Parse a line of `scontrol --oneliner show`. Free text at its end cannot replace a key."""
    return dict(reversed(re.findall(r"(\w+)=(.*?)(?=\s+[A-Z][\w/:]*=|\s*$)", line)))


def node_of(line: str) -> Node:
    row = fields(line)
    # A reason can hold anything, also what looks like the next key.
    reason = re.search(r" Reason=(.*?) \[[^@\s]*@(\d+)\]", line)
    return Node(
        name=row["NodeName"],
        states=states(row["State"]),
        reason=reason.group(1) if reason else row.get("Reason", ""),
        active=words(row.get("ActiveFeatures", "")),
        available=words(row.get("AvailableFeatures", "")),
        partitions=words(row.get("Partitions", "")),
        reason_time=int(reason.group(2)) if reason else 0,
        boot_time=seconds(row.get("BootTime", "")),
        slurmd_time=seconds(row.get("SlurmdStartTime", "")),
        has_registered=row.get("SlurmdStartTime") != "None",
        cpus=int(row.get("CPUTot", 0)),
        threads_per_core=int(row.get("ThreadsPerCore", 1)),
        memory_mib=int(row.get("RealMemory", 0)),
    )
