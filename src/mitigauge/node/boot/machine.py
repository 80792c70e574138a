"""What the node's kernel says about its CPU, its firmware and its disks. None needs root."""

import os
import re
from typing import List, NamedTuple, Optional, Tuple

PROC = "/proc"
SYS = "/sys"
_SECURE_BOOT = "/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"


class Cpu(NamedTuple):
    signature: str  # family-model-stepping
    revision: Optional[int]
    platform: int  # Intel's processor flag; 0 where there is none to read


def text_of(path: str) -> str:
    """Empty where the kernel lacks the file or hides it."""
    try:
        with open(path, encoding="latin-1", newline="") as file:
            return file.read()
    except OSError:
        return ""


def cpu() -> Cpu:
    text = text_of(PROC + "/cpuinfo")

    def values(name: str) -> List[str]:
        return re.findall(r"(?m)^{}\s*: (\w+)$".format(name), text)

    parts = [(values(name) or ["?"])[0] for name in ("cpu family", "model", "stepping")]
    revision = max((int(value, 16) for value in values("microcode")), default=None)
    flag = text_of(SYS + "/devices/system/cpu/cpu0/microcode/processor_flags").strip()
    return Cpu("-".join(parts), revision, int(flag or "0", 16))


def uses_efi() -> bool:
    return os.path.isdir(SYS + "/firmware/efi")


def secure_boot() -> bool:
    return text_of(SYS + _SECURE_BOOT)[4:] == "\x01"


def locked_down() -> bool:
    modes = text_of(SYS + "/kernel/security/lockdown")
    return "[none]" not in modes if modes else secure_boot()


def kexec_loaded() -> Optional[bool]:
    """None where the kernel has no kexec."""
    return {"0": False, "1": True}.get(text_of(SYS + "/kernel/kexec_loaded").strip())


def mounts() -> List[Tuple[str, str]]:
    """Each mount point with its type, in the order of mounting."""
    rows = [line.split() for line in text_of(PROC + "/mounts").splitlines()]
    return [(row[1], row[2]) for row in rows if len(row) > 2]


def file_system(path: str) -> str:
    path = os.path.realpath(path) + "/"
    above = [mount for mount in mounts() if path.startswith(mount[0].rstrip("/") + "/")]
    return max(reversed(above), key=lambda mount: len(mount[0]), default=("", ""))[1]


def volume_layer(path: str) -> Optional[str]:
    """What lies between a file's file system and its disk, if anything."""
    device = os.stat(path).st_dev
    folder = os.path.realpath("{}/dev/block/{}:{}".format(SYS, os.major(device), os.minor(device)))
    if os.path.isdir(folder + "/md") or os.path.isdir(os.path.dirname(folder) + "/md"):
        return "software RAID"
    kind = text_of(folder + "/dm/uuid").partition("-")[0]
    return {"LVM": "LVM", "CRYPT": "an encrypted volume"}.get(kind)
