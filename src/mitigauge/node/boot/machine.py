"""Reads what the kernel says about the node's CPU, firmware and disks. None of it needs root."""

import os
import re
from typing import List, NamedTuple, Optional, Tuple

PROC = "/proc"
SYS = "/sys"
_EFI_VARIABLE = "/firmware/efi/efivars/{}-8be4df61-93ca-11d2-aa0d-00e098032b8c"


class RunningCpu(NamedTuple):
    signature: str  # family-model-stepping
    revision: Optional[int]
    platform: int  # Intel's processor flag; 0 where there is none to read
    vendor: str


def text_of(path: str) -> str:
    """Return a file's text, which is empty if the kernel lacks the file or hides it."""
    try:
        with open(path, encoding="latin-1", newline="") as file:
            return file.read()
    except OSError:
        return ""


def cpu() -> RunningCpu:
    text = text_of(PROC + "/cpuinfo")

    def values(name: str) -> List[str]:
        return re.findall(r"(?m)^{}\s*: (\w+)$".format(name), text)

    parts = [(values(name) or ["?"])[0] for name in ("cpu family", "model", "stepping")]
    revision = max((int(value, 16) for value in values("microcode")), default=None)
    flag = text_of(SYS + "/devices/system/cpu/cpu0/microcode/processor_flags").strip()
    return RunningCpu(
        "-".join(parts), revision, int(flag or "0", 16), (values("vendor_id") or [""])[0]
    )


def is_guest() -> bool:
    return bool(re.search(r"(?m)^flags\s*:.* hypervisor\b", text_of(PROC + "/cpuinfo")))


def boot_time() -> int:
    """Return when the node booted, in seconds since 1970, or 0 if the kernel does not say."""
    found = re.search(r"(?m)^btime (\d+)", text_of(PROC + "/stat"))
    return int(found.group(1)) if found else 0


def uses_efi() -> bool:
    return os.path.isdir(SYS + "/firmware/efi")


def _efi_variable(name: str) -> str:
    # The first four bytes are its attributes.
    return text_of(SYS + _EFI_VARIABLE.format(name))[4:]


def efi_loader_folder() -> Optional[str]:
    """Return the folder in EFI/, in lower case, whose loader the firmware started, if it says."""
    number = int.from_bytes(_efi_variable("BootCurrent").encode("latin-1"), "little")
    option = _efi_variable("Boot{:04X}".format(number)).replace("\0", "")
    found = re.search(r"\\efi\\([^\\]+)\\", option.lower())
    return found.group(1) if found and _efi_variable("BootCurrent") else None


def secure_boot() -> bool:
    return _efi_variable("SecureBoot") == "\x01"


def locked_down() -> bool:
    modes = text_of(SYS + "/kernel/security/lockdown")
    return "[none]" not in modes if modes else secure_boot()


def kexec_loaded() -> Optional[bool]:
    """Say whether a kernel is loaded for kexec. Return None if this kernel has no kexec."""
    return {"0": False, "1": True}.get(text_of(SYS + "/kernel/kexec_loaded").strip())


def mounts() -> List[Tuple[str, str]]:
    """Return each mount point with its type, in the order of mounting."""
    rows = [line.split() for line in text_of(PROC + "/mounts").splitlines()]
    return [(row[1], row[2]) for row in rows if len(row) > 2]


def file_system(path: str) -> str:
    path = os.path.realpath(path) + "/"
    above = [mount for mount in mounts() if path.startswith(mount[0].rstrip("/") + "/")]
    return max(reversed(above), key=lambda mount: len(mount[0]), default=("", ""))[1]


def volume_layer(path: str) -> Optional[str]:
    """Return what lies between a file's file system and its disk, such as LVM, if anything."""
    device = os.stat(path).st_dev
    folder = os.path.realpath("{}/dev/block/{}:{}".format(SYS, os.major(device), os.minor(device)))
    if os.path.isdir(folder + "/md") or os.path.isdir(os.path.dirname(folder) + "/md"):
        return "software RAID"
    kind = text_of(folder + "/dm/uuid").partition("-")[0]
    return {"LVM": "LVM", "CRYPT": "an encrypted volume"}.get(kind)
