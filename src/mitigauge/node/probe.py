"""Looks for evidence of PTI and retpolines that does not rest on the kernel's word.

The probes only observe. For an old Python, `python3 -m mitigauge.node.probe` does what
`mitigauge state --probe --json` does.
"""

import ctypes
import errno
import json
import os
import re
import struct
from typing import Dict, NamedTuple, Optional, Tuple

from mitigauge.node.schema import State
from mitigauge.node.state import read_state

DEBUGFS = "/sys/kernel/debug"

# A range that is not mapped has no RW or ro among its attributes.
_MAPPED = re.compile(r"0x([0-9a-f]+)-0x([0-9a-f]+) .* (?:RW|ro) ")

READS = 20000
RAW = 4  # PERF_TYPE_RAW

_PERF_EVENT_OPEN = 298  # on x86-64
_NOT_USER, _NOT_KERNEL, _PINNED = 1 << 4, 1 << 5, 1 << 2


class ProbeResult(NamedTuple):
    #: "agrees", "disagrees" or "unavailable".
    result: str
    seen: Optional[bool]
    reason: str


class Observation(NamedTuple):
    #: Whether the mitigation was seen at work; None where the probe could not tell.
    seen: Optional[bool]
    reason: str

    def against(self, said: Optional[bool]) -> ProbeResult:
        if self.seen is None:
            result, reason = "unavailable", self.reason
        elif said is None:
            result, reason = "unavailable", f"{self.reason} The kernel says nothing to compare."
        else:
            result, reason = "agrees" if self.seen is said else "disagrees", self.reason
        return ProbeResult(result, self.seen, reason)


def _mapped_mib(path: str) -> float:
    """Return how many MiB of the direct map of memory a dump of page tables shows.

    That map is what Meltdown reads. Kernel code is not counted, because PTI may leave it mapped.
    """
    total, inside = 0, False
    with open(path, encoding="ascii", errors="replace") as dump:
        for line in dump:
            if line.startswith("---["):
                inside = "Low Kernel Mapping" in line
            found = _MAPPED.match(line) if inside else None
            if found:
                total += int(found.group(2), 16) - int(found.group(1), 16)
    return total / 2**20


def _compare_page_tables(folder: str) -> Observation:
    kernel = _mapped_mib(os.path.join(folder, "current_kernel"))
    if not kernel:
        return Observation(None, f"{folder}/current_kernel shows no map of memory to compare with.")
    if not os.path.exists(os.path.join(folder, "current_user")):
        return Observation(
            False,
            f"The kernel is built with one set of page tables a process, which maps {kernel:,.0f} "
            "MiB of kernel memory.",
        )
    user = _mapped_mib(os.path.join(folder, "current_user"))
    # The two dumps are taken moments apart, and memory may come or go between them.
    seen = True if user < kernel / 100 else False if user > kernel / 2 else None
    return Observation(
        seen, f"The user page tables map {user:,.0f} of the {kernel:,.0f} MiB of kernel memory."
    )


def observe_page_tables(debugfs: str = DEBUGFS) -> Observation:
    try:
        present = os.listdir(debugfs) if os.path.exists(debugfs) else []
        if not present:
            hint = f"As root, run: mount -t debugfs none {debugfs}"
            return Observation(None, f"debugfs is not mounted. {hint}")
        if "page_tables" not in present:
            return Observation(
                None,
                "The kernel does not show its page tables. Build it with PTDUMP_DEBUGFS, "
                "or on an old one try: modprobe debug_pagetables",
            )
        return _compare_page_tables(os.path.join(debugfs, "page_tables"))
    except PermissionError:
        return Observation(
            None, "Reading the page tables needs root, and a kernel not locked down."
        )
    except OSError as error:
        return Observation(None, f"{error.filename or debugfs} cannot be read: {error.strerror}.")


class Events(NamedTuple):
    """Holds raw codes, as unit mask << 8 | event, from perf's tables in tools/perf/pmu-events."""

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
    """Count one event of this process over many reads. Raise OSError where it cannot."""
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


def weigh(kernel: float, user: float, returns: Optional[float]) -> Observation:
    """Judge from the counts for one read() whether the kernel uses retpolines.

    Each read() reaches its driver through a function pointer. That is at least one indirect branch,
    unless a retpoline has turned it into a return.
    """
    # The interpreter is full of indirect branches, so a working counter cannot stay still there.
    if user < 1:
        return Observation(None, "The counter does not count indirect branches even in user mode.")
    if returns is not None and kernel >= returns:
        return Observation(None, "This CPU's counter does not tell indirect branches from returns.")
    seen = True if kernel < 0.1 else False if kernel > 0.9 else None
    return Observation(seen, f"The kernel took {kernel:.2f} indirect branches in each read().")


def _count_branches(events: Events) -> Observation:
    kernel, user = (
        sum(count_per_read(RAW, code, in_kernel) for code in events.indirect)
        for in_kernel in (True, False)
    )
    returns = count_per_read(RAW, events.returns, True) if events.returns else None
    return weigh(kernel, user, returns)


def observe_branches(state: State) -> Observation:
    events = events_for(state["cpu"]["vendor"], state["cpu"]["signature"])
    if state["architecture"] != "x86_64" or not events:
        cpu = state["cpu"]["signature"] or state["architecture"]
        return Observation(None, f"No counter of indirect branches is known for this CPU ({cpu}).")
    if not os.path.exists("/sys/bus/event_source/devices/cpu"):
        why = ", as is usual in a virtual machine" if state["virtual"] else ""
        return Observation(None, f"This node has no hardware counters{why}.")
    try:
        return _count_branches(events)
    except PermissionError:
        return Observation(None, "Counting in kernel mode needs root, or perf_event_paranoid <= 1.")
    except OSError as error:
        return Observation(None, f"The counter cannot be used: {error.strerror}.")


def probe(state: State) -> Dict[str, ProbeResult]:
    return {
        "pti": observe_page_tables().against(state["pti"]),
        "retpoline": observe_branches(state).against(state["retpoline"]),
    }


if __name__ == "__main__":
    state = read_state()
    probes = {name: found._asdict() for name, found in probe(state).items()}
    print(json.dumps({**state, "probes": probes}, indent=2))
