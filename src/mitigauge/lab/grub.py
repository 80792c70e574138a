"""Makes a disk image that boots through Debian's GRUB. Nothing is installed on this machine."""

import struct
import subprocess
from pathlib import Path

from mitigauge.lab import programs
from mitigauge.lab.packages import unpacked

PACKAGES = ("grub-common", "grub2-common", "grub-pc-bin", "kexec-tools")
_SECTOR, _FIRST_SECTOR = 512, 2048
_OFFSET = _SECTOR * _FIRST_SECTOR
#: All that this GRUB has, as with a signed one. Red Hat's lacks `true`, so this one does too.
_MODULES = "part_msdos ext2 normal linux search test loadenv reboot serial configfile"
_PREFIX = "--prefix=(hd0,msdos1)/grub"


def tools() -> Path:
    """Return a tree of GRUB's and kexec's files, to lay over a guest's root."""
    return unpacked(*PACKAGES, with_dependencies=True)


def make_image(image: Path, platform: str, modules: Path, *more: str) -> None:
    """Build GRUB's core image. `more` holds further modules and options."""
    tree = tools()
    folder = modules / "usr/lib/grub" / platform
    options = [f"--directory={folder}", f"--format={platform}", f"--output={image}", _PREFIX]
    subprocess.run(
        [tree / "usr/bin/grub-mkimage", *options, *_MODULES.split(), *more],
        env={"LD_LIBRARY_PATH": str(tree / "usr/lib/x86_64-linux-gnu")},
        check=True,
    )


def make_disk(disk: Path, boot: Path) -> None:
    """Lay GRUB out as grub-install would for a BIOS. The one partition holds the folder `boot`."""
    (boot / "grub/grubenv").write_text("# GRUB Environment Block\n".ljust(1024, "#"))
    core = disk.with_name("core.img")
    make_image(core, "i386-pc", tools(), "biosdisk")
    size = (sum(file.stat().st_size for file in boot.rglob("*")) >> 20) + 96 << 20
    sectors = size // _SECTOR - _FIRST_SECTOR
    partition = struct.pack("<B3xB3xII", 0x80, 0x83, _FIRST_SECTOR, sectors).ljust(64, b"\0")
    first = (tools() / "usr/lib/grub/i386-pc/boot.img").read_bytes()[:446]
    with disk.open("wb") as file:
        file.write(first + partition + b"\x55\xaa" + core.read_bytes())
        file.truncate(size)
    core.unlink()
    # GRUB replays no journal, so it would miss what was written just before a power cut.
    options = ["-q", "-t", "ext4", "-O", "^has_journal", "-E", f"offset={_OFFSET}"]
    programs.output("mke2fs", *options, "-d", boot, disk, f"{sectors // 2}k")


def read_file(disk: Path, path: str) -> bytes:
    """Return a file from the disk's partition, or no bytes if it has no such file."""
    return programs.output("debugfs", "-R", f'cat "{path}"', f"{disk}?offset={_OFFSET}")


def replace_file(disk: Path, path: str, content: bytes) -> None:
    source = disk.with_name("replacement")
    source.write_bytes(content)
    script = f'rm "{path}"\nwrite "{source}" "{path}"\n'.encode()
    programs.output("debugfs", "-w", "-f", "-", f"{disk}?offset={_OFFSET}", stdin=script)
