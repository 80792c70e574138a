"""Finds and reads the files of the GRUB that boots this node."""

import os
import re
from typing import Dict, List, Optional

from mitigauge.node.boot import machine, normal, programs

#: The id of mitigauge's one-shot entry.
ENTRY = "mitigauge"
#: Red Hat's link to the grub.cfg in use; up to release 8 that is on the EFI partition.
_EFI_LINK = "/etc/grub2-efi.cfg"
#: File systems that are in memory or on a server, where GRUB never sees what Linux wrote.
_NO_DISK = ("tmpfs", "ramfs", "rootfs", "overlay", "squashfs", "nfs", "nfs4", "lustre", "9p")


def read(path: str) -> str:
    """Return a file's text, which is empty if there is no such file."""
    try:
        with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
            return file.read()
    except FileNotFoundError:
        return ""


def exists(path: str) -> bool:
    """Say whether a file exists. Raise PermissionError if this user cannot tell."""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def variables(path: str) -> Dict[str, str]:
    """Return the variables in an environment block, such as grubenv."""
    found = re.findall(r"(?ms)^([^#=\n]+)=((?:[^\\\n]|\\.)*)\n", read(path))
    return {name: re.sub(r"(?s)\\(.)", r"\1", text) for name, text in found}


def installed_names() -> List[str]:
    """Return the prefixes of GRUB's tools: `grub2` on Red Hat and its kin, `grub` on Debian."""
    return [name for name in ("grub2", "grub") if programs.find(name + "-reboot")]


def diskless_kind() -> Optional[str]:
    """Return the type of the file system that holds /boot, if that is on no disk of the node."""
    kind = machine.file_system(normal.BOOT)
    return kind if kind in _NO_DISK else None


def unwritable_kind(path: str) -> Optional[str]:
    """Return what keeps GRUB from writing to a file as it boots, if anything does."""
    kind = machine.file_system(path)
    return kind if kind in ("btrfs", "zfs") else machine.volume_layer(path)


def configs(name: str) -> List[str]:
    """Return the grub.cfg that holds the menu. If several may be the one, return them all."""
    usual = os.path.join(normal.BOOT, name, "grub.cfg")
    if not machine.uses_efi():
        return [usual]
    if exists(_EFI_LINK) and _holds_menu(_EFI_LINK):
        usual = os.path.realpath(_EFI_LINK)
    # The grub.cfg beside the firmware's GRUB is most often a stub that leads to the usual one.
    firsts = [os.path.realpath(os.path.join(folder, "grub.cfg")) for folder in _efi_folders()]
    found = {path if _holds_menu(path) else usual for path in firsts}
    return sorted(found, key=lambda path: (path != usual, path)) or [usual]


def _holds_menu(path: str) -> bool:
    text = read(path)
    has_entries = re.search(r"(?m)^\s*(menuentry\s|blscfg\b)", text)
    return bool(has_entries) and not re.search(r"(?m)^configfile\s", text)


def _efi_folders() -> List[str]:
    """Return the folders on the EFI partition from which the firmware may have started GRUB."""
    top = os.path.join(normal.BOOT, "efi/EFI")
    folders = {}
    for name in os.listdir(top) if exists(top) else []:
        path = os.path.join(top, name)
        files = os.listdir(path) if os.path.isdir(path) else []
        if any(re.fullmatch(r"(?i)grub.*\.(efi|cfg)", file) for file in files):
            folders[name.lower()] = path
    current = machine.efi_loader_folder()
    if current and current != "boot":
        return [folders[current]] if current in folders else []
    return list(folders.values())
