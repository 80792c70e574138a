"""QEMU's command line for one boot."""

import re
from dataclasses import dataclass
from pathlib import Path

from mitigauge.lab import programs

#: The paper's Haswell, as family-model-stepping.
CPU_SIGNATURE = "6-60-1"
#: Its server model. Linux also clears its buffers for MMIO, so an attribution finds a group.
SERVER_SIGNATURE = "6-63-2"

#: With panic=-1 a kernel that fails reboots at once, into the normal boot.
BASE_ARGUMENTS = ("console=ttyS0", "quiet", "panic=-1", "no_timer_check", "cryptomgr.notests")
_EXPORT = "local,security_model=none,multidevs=remap"


@dataclass(frozen=True)
class Boot:
    #: Empty where the machine boots from its disk.
    image: str
    initrd: str
    arguments: tuple[str, ...]
    microcode: int


def machine(
    boot: Boot, *, kvm: bool, cpus: int, memory_mib: int, signature: str = CPU_SIGNATURE
) -> list[str]:
    """A computer with no devices, whose console is standard output and which ends on reboot."""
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
    """After `devices`, so that the scratch disk stays the first."""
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
    """An emulated guest reads the host's TSC, and misjudges its rate when the host is busy."""
    # On x86, BogoMIPS is twice that rate in MHz. The guest's watchdog catches a wrong figure.
    found = re.search(r"^bogomips\s*: ([\d.]+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return [f"tsc_early_khz={round(float(found[1]) * 500)}"] if found else []
