"""Decides the next step for one node on its way into a boot. Nothing here has a side effect."""

from dataclasses import dataclass
from enum import Enum, auto

from mitigauge.node.slurm.drains import Drain
from mitigauge.node.slurm.replies import Node

MOST_REBOOTS = 3
MOST_READINGS = 3
#: A state that is still wrong after this many reboots is not cured by rebooting.
_REBOOTS_FOR_A_WRONG_STATE = 2


class Step(Enum):
    # Things to do.
    DRAIN = auto()
    #: Drain a booting node again, after Slurm 22.05 has dropped its drain at ResumeTimeout.
    DRAIN_AGAIN = auto()
    POWER_UP = auto()
    REBOOT = auto()
    #: Tell Slurm that a node which someone else is rebooting will come back in production.
    EXPECT_PRODUCTION = auto()
    #: End a reboot whose end Slurm has missed. Until then it ignores every further one.
    END_REBOOT = auto()
    #: Do what the boot method needs between a boot and the first job.
    ARRIVE = auto()
    PUT_BACK_DRAIN = auto()
    RESUME = auto()
    CHECK_HEALTH = auto()
    READ = auto()
    # Things to wait for.
    AWAIT_BOOT = auto()
    AWAIT_IDLE = auto()
    AWAIT_TURN = auto()
    AWAIT_READING = auto()
    # Good ends.
    DONE = auto()
    DRAINED_BY_OTHERS = auto()
    # Bad ends.
    LATE = auto()
    TOO_MANY_REBOOTS = auto()
    NO_RIGHT = auto()
    WRONG_STATE = auto()
    UNREADABLE = auto()
    #: It is out of service for a cause that is not mitigauge's.
    NOT_OURS = auto()
    NEEDS_A_PERSON = auto()
    #: Someone else's drain keeps jobs off it, and nothing else shows its boot.
    UNVERIFIABLE = auto()


GOOD_ENDS = frozenset({Step.DONE, Step.DRAINED_BY_OTHERS})
ENDS = GOOD_ENDS | {step for step in Step if step.value >= Step.LATE.value}


@dataclass(frozen=True)
class Known:
    """All that the decision about a node rests on."""

    node: Node
    #: Someone else's drain, which the node must keep.
    drain: Drain | None = None
    #: A campaign may have changed the node.
    is_touched: bool = False
    #: It may be in another boot than the one that it should be in.
    is_owed: bool = False
    #: It has booted since the right boot became its next one.
    is_fresh: bool = False
    #: A reboot was ordered, and the node has not come back from it.
    is_awaited: bool = False
    #: It was drained for the coming reboot.
    is_drained: bool = False
    has_arrived: bool = False
    #: The site's health check has run since the node was resumed.
    is_checked: bool = False
    reboots: int = 0
    #: What a job found in the present boot: True if it is the right state, None if none has looked.
    is_right: bool | None = None
    is_being_read: bool = False
    failed_readings: int = 0
    #: It is this node's turn under slurm.max_reboots.
    has_turn: bool = True
    #: The time for the present wait is over.
    is_late: bool = False
    # The rest is the same for every node.
    can_reboot: bool = True
    may_change: bool = True
    must_read: bool = True
    must_check: bool = False
    #: Slurm's features show which boot a node is in.
    shows_boot: bool = False
    most_reboots: int = MOST_REBOOTS


def decide(known: Known) -> Step:
    """Return the next step. Every step that is no end becomes one when the node's time is up."""
    step = unhurried(known)
    return Step.LATE if known.is_late and step not in ENDS | {Step.AWAIT_TURN} else step


def unhurried(known: Known) -> Step:
    """Return the next step, if there were no limit on time."""
    node = known.node
    if node.is_rebooting:
        return _while_slurm_reboots(known)
    if node.has("POWERING_DOWN"):
        return Step.AWAIT_BOOT
    if known.is_awaited and node.has_missed_reboot and not node.has("DRAIN") and known.may_change:
        return Step.DRAIN_AGAIN
    if known.is_awaited:
        # Slurm skips the reboot of a node that is off, and may switch one off as it boots.
        return Step.POWER_UP if node.is_off else Step.AWAIT_BOOT
    if _needs_reboot(known):
        return _towards_reboot(known)
    if node.is_silent and (known.is_touched or not node.is_out_of_service):
        return Step.AWAIT_BOOT
    if known.is_fresh and not known.has_arrived:
        return Step.ARRIVE
    if known.drain:
        return _under_drain(known, known.drain)
    if node.is_out_of_service:
        return _towards_service(known)
    return _towards_proof(known)


def _while_slurm_reboots(known: Known) -> Step:
    node = known.node
    is_over = node.has("REBOOT_ISSUED") and node.boot_time > node.reason_time > 0
    if known.may_change and is_over and not node.has("INVALID_REG"):
        return Step.END_REBOOT
    if known.may_change and node.is_in_test_boot:
        return Step.EXPECT_PRODUCTION
    return Step.AWAIT_BOOT


def _needs_reboot(known: Known) -> bool:
    node = known.node
    if not known.can_reboot:
        return False
    if known.is_owed or (known.is_right is False and known.reboots < _REBOOTS_FOR_A_WRONG_STATE):
        return True
    if not known.is_touched or node.is_off:
        return False
    # Only a boot makes slurmd register again, and proves that a node which was down is fit.
    if node.has("INVALID_REG"):
        return True
    # Under someone else's drain no job can look, so only Slurm's features or a reboot can tell.
    is_unknown = node.has_missed_reboot or not known.shows_boot
    is_unfit = is_unknown if known.drain else node.is_out_of_service
    return is_unfit and not known.is_fresh


def _towards_reboot(known: Known) -> Step:
    node = known.node
    if known.reboots >= known.most_reboots:
        return Step.TOO_MANY_REBOOTS
    if not known.may_change:
        return _reboot_by_a_job(known)
    if not (known.is_drained and node.is_out_of_service):
        return Step.DRAIN
    if node.is_off:
        return Step.POWER_UP
    if node.has("POWERING_UP"):
        return Step.AWAIT_BOOT
    if node.is_busy:
        return Step.AWAIT_IDLE
    return Step.REBOOT if known.has_turn else Step.AWAIT_TURN


def _reboot_by_a_job(known: Known) -> Step:
    """Return the step for a user who may not change nodes, but whose job can ask for a boot."""
    node = known.node
    if node.is_out_of_service or not node.is_in_test_boot:
        return Step.NO_RIGHT
    if known.is_being_read:
        return Step.AWAIT_READING
    # Slurm holds a job for good that needs the reboot of a busy node.
    if node.is_busy or node.is_booting:
        return Step.AWAIT_BOOT if node.is_booting else Step.AWAIT_IDLE
    if known.failed_readings >= MOST_READINGS:
        return Step.UNREADABLE
    return Step.READ if known.has_turn else Step.AWAIT_TURN


def _under_drain(known: Known, drain: Drain) -> Step:
    node = known.node
    # Slurm sets a node DOWN that reboots unasked or slowly.
    is_down = known.is_fresh and node.has("DOWN") and drain.state != "DOWN"
    if known.may_change and (is_down or node.reason != drain.reason or not node.has(drain.state)):
        return Step.PUT_BACK_DRAIN
    if not (node.is_out_of_service and node.reason.startswith(drain.reason)):
        return Step.NO_RIGHT
    is_sure = known.can_reboot and (known.shows_boot or known.is_fresh)
    if known.is_right is False:
        return Step.WRONG_STATE
    return Step.DRAINED_BY_OTHERS if is_sure or known.is_right else Step.UNVERIFIABLE


def _towards_service(known: Known) -> Step:
    node = known.node
    if not known.is_touched:
        return Step.NOT_OURS
    if known.is_right is False:
        return Step.WRONG_STATE
    if not (known.is_fresh or node.is_off or node.boot_time > node.reason_time):
        return Step.NEEDS_A_PERSON
    return Step.RESUME if known.may_change else Step.NO_RIGHT


def _towards_proof(known: Known) -> Step:
    if known.must_check and known.is_touched and not (known.is_checked or known.node.is_off):
        return Step.CHECK_HEALTH
    if known.is_right is not None:
        return Step.DONE if known.is_right else Step.WRONG_STATE
    if not known.must_read:
        return Step.DONE
    if known.failed_readings >= MOST_READINGS:
        return Step.UNREADABLE
    return Step.AWAIT_READING if known.is_being_read else Step.READ
