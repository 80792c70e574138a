"""Turns what the user asked for into a plan, fetching what the cache lacks."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.lab import disks, kernels, programs, qemu, sitefile
from mitigauge.lab.initramfs import initramfs_for
from mitigauge.lab.kernels import UnpackedKernel
from mitigauge.lab.layout import Lab, LabPlan
from mitigauge.lab.lustre import lustre_kit
from mitigauge.settings.tables import read_text

Progress = Callable[[str], None]

MOST_NODES = 64
_MEMORY_MIB = 3072


@dataclass(frozen=True)
class LabOptions:
    nodes: int = 2
    cpus: int | None = None
    packages: tuple[str, ...] = ()
    settings: Path | None = None
    accelerator: str = "auto"
    accounting: bool = False
    lustre: Path | None = None
    attribute: bool = False
    slurm_conf: Path | None = None
    disk: bool = False
    boot_seconds: int = 0


def prepare(packages: Sequence[str], progress: Progress) -> list[UnpackedKernel]:
    """Fill the cache with the kernels that apt now offers."""
    found = _obtain(packages, progress, refresh=True)
    for kernel in found:
        initramfs_for(kernel)
    _uses_kvm("auto", found[0], progress)
    return found


def make_plan(lab: Lab, options: LabOptions, progress: Progress) -> tuple[LabPlan, sitefile.Table]:
    """Return the lab's plan, and the values of its site file."""
    programs.require("qemu-system-x86_64", "slurmctld", "slurmd", "sbatch", "munged", "cpio")
    if options.accounting:
        programs.require("slurmdbd", "mariadbd", "mariadb-install-db")
    found = _obtain(options.packages, progress, refresh=False)
    if options.disk:
        programs.require("ssh", "ssh-keygen", "debugfs")
        progress("Preparing GRUB and sshd for the nodes")
        disks.fetch(found)
    uses_kvm = _uses_kvm(options.accelerator, found[0], progress)
    spare_cores = len(os.sched_getaffinity(0)) // options.nodes
    plan = LabPlan(
        nodes=tuple(f"n{number + 1}" for number in range(options.nodes)),
        # Emulating several CPUs makes each of them slower.
        cpus=options.cpus or (2 if uses_kvm and spare_cores >= 2 else 1),
        memory_mib=_MEMORY_MIB,
        kvm=uses_kvm,
        accounting=options.accounting,
        lustre=str(lustre_kit(options.lustre, found)) if options.lustre else None,
        releases=tuple(kernel.release for kernel in found),
        image=str(found[0].image),
        initrd=str(initramfs_for(found[0])),
        arguments=qemu.base_arguments(kvm=uses_kvm),
        attribute=options.attribute,
        slurm_settings=read_text(options.slurm_conf) if options.slurm_conf else "",
        disk_kernels=tuple(str(kernel.folder) for kernel in found) if options.disk else (),
        tools=str(disks.guest_tools()) if options.disk else None,
        boot_seconds=options.boot_seconds,
    )
    values = sitefile.lab_values(lab, plan, _named(found) if options.packages else {})
    return plan, sitefile.with_settings(values, options.settings) if options.settings else values


def _obtain(packages: Sequence[str], progress: Progress, *, refresh: bool) -> list[UnpackedKernel]:
    names = packages or [kernels.default_package()]
    return list(dict.fromkeys(kernels.obtain(name, progress, refresh=refresh) for name in names))


def _named(found: Sequence[UnpackedKernel]) -> dict[str, UnpackedKernel]:
    """Name kernels like linux-6.1, or by whole releases where that would not tell two apart."""
    short = {"linux-" + re.findall(r"\d+\.\d+", kernel.release)[0]: kernel for kernel in found}
    return short if len(short) == len(found) else {f"linux-{k.release}": k for k in found}


def _uses_kvm(accelerator: str, kernel: UnpackedKernel, progress: Progress) -> bool:
    if accelerator == "auto":
        return qemu.kvm_works(kernel.image, initramfs_for(kernel), progress)
    if accelerator == "kvm" and not os.access("/dev/kvm", os.R_OK | os.W_OK):
        raise InputError(
            "This user cannot open /dev/kvm. Join the group kvm, or use --accelerator tcg."
        )
    return accelerator == "kvm"
