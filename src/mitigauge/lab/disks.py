"""Makes what `lab up --disk` adds: each node's /boot, keys for ssh, and a microcode update."""

import shutil
import struct
from collections.abc import Sequence
from pathlib import Path

from mitigauge.images import microcode
from mitigauge.lab import grub, programs
from mitigauge.lab.board import NEW_BIOS, Board
from mitigauge.lab.initramfs import initramfs_for
from mitigauge.lab.kernels import UnpackedKernel, packed_image
from mitigauge.lab.layout import Lab, LabPlan
from mitigauge.lab.packages import unpacked


def guest_tools() -> Path:
    return unpacked(*grub.PACKAGES, "openssh-server", with_dependencies=True)


def fetch(kernels: Sequence[UnpackedKernel]) -> None:
    guest_tools()
    grub.tools()
    for kernel in kernels:
        packed_image(kernel)


def image_name(kernel: UnpackedKernel) -> str:
    return f"vmlinuz-{kernel.release}"


def initrd_name(kernel: UnpackedKernel) -> str:
    return f"initrd.img-{kernel.release}"


def write_disks(lab: Lab, plan: LabPlan) -> None:
    boot = lab.run / "boot"
    (boot / "grub").mkdir(parents=True)
    shutil.copyfile(lab.etc / "grub.cfg", boot / "grub/grub.cfg")
    for kernel in map(UnpackedKernel, map(Path, plan.disk_kernels)):
        shutil.copyfile(packed_image(kernel), boot / image_name(kernel))
        shutil.copyfile(initramfs_for(kernel), boot / initrd_name(kernel))
    for guest in plan.guests:
        grub.make_disk(Board(lab, guest).boot_disk, boot)
    shutil.rmtree(boot)


def write_keys(lab: Lab) -> None:
    for name in ("host_key", "root_key"):
        programs.output(
            "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", lab.etc / name
        )
    (lab.etc / "known_hosts").write_text("lab " + (lab.etc / "host_key.pub").read_text())


def write_microcode(lab: Lab, plan: LabPlan) -> None:
    """Write an update to the new BIOS's revision. It has Intel's header, and then only zeros."""
    family, model, stepping = map(int, plan.signature.split("-"))
    cpuid = (model >> 4 << 16) | (family << 8) | ((model & 15) << 4) | stepping
    header = [1, NEW_BIOS.microcode, 0x04012018, cpuid, 0, 1, 0xFF, 2000, 2048]
    header[4] = -sum(header) % 2**32
    lab.microcode_update.write_bytes(struct.pack("<9I", *header).ljust(2048, b"\0"))
    microcode.write_image(microcode.read(lab.microcode_update), lab.microcode_image)
