"""The one line that prints a node's state. It only reads, and needs no root and no Python."""

import shlex

BEGIN, END = "mitigauge-begin", "mitigauge-end"
_FILES = (
    "/proc/sys/kernel/osrelease /proc/cmdline /sys/class/dmi/id/bios_vendor "
    "/sys/class/dmi/id/bios_version /sys/class/dmi/id/bios_date "
    "/sys/class/dmi/id/product_name /sys/class/dmi/id/board_name "
    "/sys/devices/system/cpu/online /sys/devices/system/cpu/vulnerabilities"
)
#: Means the same to sh, csh and zsh. Nodes that are alike print the same, for clush -b to fold.
ON_NODE = "; ".join(
    [
        f"echo {BEGIN}",
        f"grep -rsH . {_FILES}",
        'grep -E "^(vendor_id|cpu family|model|stepping|microcode|flags|CPU implementer|CPU part)"'
        " /proc/cpuinfo | sort -u",
        'env LC_ALL=C lscpu | grep -E "^(Architecture|Model name)"',
        f"echo {END}",
    ]
)


def clush_line(nodes: str | None, seconds: float) -> str:
    which = ["-w", nodes] if nodes else ["-a"]
    return shlex.join(["clush", "-b", "-u", f"{seconds:g}", *which, ON_NODE]) + " > fleet.txt 2>&1"
