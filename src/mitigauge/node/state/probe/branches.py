"""Evidence of retpolines: the indirect branches that the CPU counts in kernel mode.

Each read() reaches its driver through a function pointer. That is at least one indirect branch,
unless a retpoline has turned it into a return.
"""

import ctypes
import errno
import os
import struct
from typing import NamedTuple, Optional, Tuple

from mitigauge.node.schema import State
from mitigauge.node.state.probe.evidence import Evidence

READS = 20000
RAW = 4  # PERF_TYPE_RAW

_PERF_EVENT_OPEN = 298  # on x86-64
_NOT_USER, _NOT_KERNEL, _PINNED = 1 << 4, 1 << 5, 1 << 2


class Events(NamedTuple):
    """Raw codes, as unit mask << 8 | event, from perf's tables in tools/perf/pmu-events."""

    indirect: Tuple[int, ...]
    #: Set where the vendor does not say that `indirect` leaves returns out.
    returns: Optional[int] = None


_INTEL_MODELS = (
    # Sandy Bridge to Broadwell: BR_INST_EXEC, taken indirect calls and jumps.
    ((42, 45, 58, 62, 60, 63, 69, 70, 61, 71, 79, 86), Events((0xA088, 0x8488))),
    # Xeon Phi: BR_INST_RETIRED.NON_RETURN_IND.
    ((87, 133), Events((0xEBC4,))),
    # Ice Lake to Sapphire Rapids: BR_INST_RETIRED.INDIRECT. Skylake has no such event.
    ((106, 108, 125, 126, 140, 141, 143, 167), Events((0x80C4,))),
)
# Zen 3 and later: ex_ret_ind_brch_instr and ex_ret_near_ret.
_ZEN = Events((0xCC,), returns=0xC8)


def events_for(vendor: Optional[str], signature: Optional[str]) -> Optional[Events]:
    family, model, _ = map(int, (signature or "0-0-0").split("-"))
    if vendor == "AuthenticAMD" and family in (25, 26):
        return _ZEN
    if vendor == "GenuineIntel" and family == 6:
        return next((events for models, events in _INTEL_MODELS if model in models), None)
    return None


def count_per_read(kind: int, code: int, in_kernel: bool) -> float:
    """Counts one event of this process over many reads. Raises OSError where it cannot."""
    # Pinned, the counter is either on for the whole time or reports nothing.
    bits = _PINNED | (_NOT_USER if in_kernel else _NOT_KERNEL)
    attributes = ctypes.create_string_buffer(struct.pack("IIQ24xQ16x", kind, 64, code, bits))
    own, any_cpu, no_group, no_flags = map(ctypes.c_long, (0, -1, -1, 0))
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    counter = syscall(ctypes.c_long(_PERF_EVENT_OPEN), attributes, own, any_cpu, no_group, no_flags)
    if counter < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with open(counter, "rb", buffering=0) as counts, open("/dev/zero", "rb", buffering=0) as zero:
        for _ in range(READS):
            zero.read(1)
        count = counts.read(8)
    if not count:
        raise OSError(errno.EBUSY, "another program holds the counters")
    return float(struct.unpack("Q", count)[0] / READS)


def weigh(kernel: float, user: float, returns: Optional[float]) -> Evidence:
    """All three are counts for one read."""
    # The interpreter is full of indirect branches, so a working counter cannot stay still there.
    if user < 1:
        return Evidence(None, "The counter does not count indirect branches even in user mode.")
    if returns is not None and kernel >= returns:
        return Evidence(None, "This CPU's counter does not tell indirect branches from returns.")
    seen = True if kernel < 0.1 else False if kernel > 0.9 else None
    return Evidence(seen, f"The kernel took {kernel:.2f} indirect branches in each read().")


def _count(events: Events) -> Evidence:
    kernel, user = (
        sum(count_per_read(RAW, code, in_kernel) for code in events.indirect)
        for in_kernel in (True, False)
    )
    returns = count_per_read(RAW, events.returns, True) if events.returns else None
    return weigh(kernel, user, returns)


def observe(state: State) -> Evidence:
    events = events_for(state["cpu"]["vendor"], state["cpu"]["signature"])
    if state["architecture"] != "x86_64" or not events:
        cpu = state["cpu"]["signature"] or state["architecture"]
        return Evidence(None, f"No counter of indirect branches is known for this CPU ({cpu}).")
    if not os.path.exists("/sys/bus/event_source/devices/cpu"):
        why = ", as is usual in a virtual machine" if state["virtual"] else ""
        return Evidence(None, f"This node has no hardware counters{why}.")
    try:
        return _count(events)
    except PermissionError:
        return Evidence(None, "Counting in kernel mode needs root, or perf_event_paranoid <= 1.")
    except OSError as error:
        return Evidence(None, f"The counter cannot be used: {error.strerror}.")
