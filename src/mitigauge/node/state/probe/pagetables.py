"""Evidence of PTI: how much of the kernel's map of memory is in a process's user page tables."""

import os
import re

from mitigauge.node.state.probe.evidence import Evidence

DEBUGFS = "/sys/kernel/debug"

# A range that is not mapped has no RW or ro among its attributes.
_MAPPED = re.compile(r"0x([0-9a-f]+)-0x([0-9a-f]+) .* (?:RW|ro) ")


def _mapped_mib(path: str) -> float:
    """Of the direct map of all memory, which Meltdown reads. PTI may leave kernel code mapped."""
    total, inside = 0, False
    with open(path, encoding="ascii", errors="replace") as dump:
        for line in dump:
            if line.startswith("---["):
                inside = "Low Kernel Mapping" in line
            found = _MAPPED.match(line) if inside else None
            if found:
                total += int(found.group(2), 16) - int(found.group(1), 16)
    return total / 2**20


def _compare(folder: str) -> Evidence:
    kernel = _mapped_mib(os.path.join(folder, "current_kernel"))
    if not kernel:
        return Evidence(None, f"{folder}/current_kernel shows no map of memory to compare with.")
    if not os.path.exists(os.path.join(folder, "current_user")):
        return Evidence(
            False,
            f"The kernel is built with one set of page tables a process, which maps {kernel:,.0f} "
            "MiB of kernel memory.",
        )
    user = _mapped_mib(os.path.join(folder, "current_user"))
    # The two dumps are taken moments apart, and memory may come or go between them.
    seen = True if user < kernel / 100 else False if user > kernel / 2 else None
    return Evidence(
        seen, f"The user page tables map {user:,.0f} of the {kernel:,.0f} MiB of kernel memory."
    )


def observe(debugfs: str = DEBUGFS) -> Evidence:
    try:
        present = os.listdir(debugfs) if os.path.exists(debugfs) else []
        if not present:
            hint = f"As root, run: mount -t debugfs none {debugfs}"
            return Evidence(None, f"debugfs is not mounted. {hint}")
        if "page_tables" not in present:
            return Evidence(
                None,
                "The kernel does not show its page tables. Build it with PTDUMP_DEBUGFS, "
                "or on an old one try: modprobe debug_pagetables",
            )
        return _compare(os.path.join(debugfs, "page_tables"))
    except PermissionError:
        return Evidence(None, "Reading the page tables needs root, and a kernel not locked down.")
    except OSError as error:
        return Evidence(None, f"{error.filename or debugfs} cannot be read: {error.strerror}.")
