"""Writes QEMU's command line for one boot, and finds out whether KVM works."""

import os
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mitigauge.lab import programs
from mitigauge.lab.cache import cached
from mitigauge.lab.processes import host_boot_id

#: The paper's Haswell, as family-model-stepping.
CPU_SIGNATURE = "6-60-1"
#: Its server model. Linux also clears its buffers for MMIO, so an attribution finds a group.
SERVER_SIGNATURE = "6-63-2"

#: With panic=-1 a kernel that fails reboots at once, into the normal boot.
BASE_ARGUMENTS = ("console=ttyS0", "quiet", "panic=-1", "no_timer_check", "cryptomgr.notests")
_EXPORT = "local,security_model=none,multidevs=remap"


@dataclass(frozen=True)
class GuestBoot:
    #: Empty where the machine boots from its disk.
    image: str
    initrd: str
    arguments: tuple[str, ...]
    microcode: int


def machine(
    boot: GuestBoot, *, kvm: bool, cpus: int, memory_mib: int, signature: str = CPU_SIGNATURE
) -> list[str]:
    """Return the command for a computer with no devices, which ends when it reboots.

    Its console is standard output.
    """
    # QEMU drops what the host cannot give. Under KVM the vendor would otherwise be the host's.
    cpu = f"Haswell-noTSX,vendor=GenuineIntel,check=off,ucode-rev={boot.microcode << 32:#x}"
    cpu += ",family={},model={},stepping={}".format(*signature.split("-"))
    if not kvm:
        # With ERMS, Linux and glibc copy by `rep movsb`, which is emulated a byte at a time.
        cpu += ",erms=off"
    kernel = ["-kernel", boot.image, "-initrd", boot.initrd, "-append", " ".join(boot.arguments)]
    return [
        programs.find("qemu-system-x86_64"),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
        *(
            "-machine",
            "q35,sata=off,smbus=off,i8042=off,smm=off",
            "-accel",
            "kvm" if kvm else "tcg",
        ),
        *("-cpu", cpu, "-smp", str(cpus), "-m", str(memory_mib), "-serial", "stdio"),
        *(kernel if boot.image else []),
    ]


def identity(node: str, bios_version: str, bios_date: str, *, kvm: bool) -> list[str]:
    product = f"mitigauge lab ({'kvm' if kvm else 'emulated'})"
    return [
        *("-smbios", f"type=0,vendor=mitigauge lab,version={bios_version},date={bios_date}"),
        *("-smbios", f"type=1,manufacturer=QEMU,product={product},serial={node}"),
    ]


def devices(node: str, number: int, share: Path, disk: Path) -> list[str]:
    mac = f"52:54:00:4d:47:{number:02x}"
    return [
        *("-virtfs", f"{_EXPORT},mount_tag=host,path=/,readonly=on"),
        *("-virtfs", f"{_EXPORT},mount_tag=share,path={share}"),
        *("-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"),
        *("-netdev", f"tap,id=net,ifname=tap-{node},script=no,downscript=no"),
        *("-device", f"virtio-net-pci,netdev=net,mac={mac},romfile="),
    ]


def boot_devices(disk: Path, tools: str) -> list[str]:
    """Return the options of the boot disk. Put them after `devices`, to keep scratch first."""
    return [
        *("-virtfs", f"{_EXPORT},mount_tag=tools,path={tools.replace(',', ',,')},readonly=on"),
        *("-drive", f"id=boot,file={disk},format=raw,if=none,cache=unsafe"),
        *("-device", "virtio-blk-pci,drive=boot,bootindex=0,addr=0x10"),
    ]


def base_arguments(*, kvm: bool) -> tuple[str, ...]:
    if kvm:
        return BASE_ARGUMENTS
    # A library at a new address is translated anew, which slows every process's start.
    return (*BASE_ARGUMENTS, "norandmaps", *_tsc_rate())


def _tsc_rate() -> list[str]:
    """Return the argument that gives a guest the TSC's rate, which it misjudges on a busy host."""
    # On x86, BogoMIPS is twice that rate in MHz. The guest's watchdog catches a wrong figure.
    found = re.search(r"^bogomips\s*: ([\d.]+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return [f"tsc_early_khz={round(float(found[1]) * 500)}"] if found else []


# KVM that needs longer than this is no gain on emulation.
_PROBE_SECONDS = 10


def kvm_works(image: Path, initrd: Path, progress: Callable[[str], None]) -> bool:
    """Say whether a guest boots under KVM. In another hypervisor it may open, and then hang."""
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False

    def probe(folder: Path) -> None:
        progress(f"Trying a boot under KVM (at most {_PROBE_SECONDS} s)")
        if _boots(image, initrd):
            (folder / "works").touch()

    return (cached(f"kvm_{host_boot_id()}", probe) / "works").exists()


def _boots(image: Path, initrd: Path) -> bool:
    boot = GuestBoot(str(image), str(initrd), (*BASE_ARGUMENTS, "lab_probe=1"), microcode=1)
    command = machine(boot, kvm=True, cpus=1, memory_mib=512)
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return False
    return b"lab: the probe booted" in done.stdout
