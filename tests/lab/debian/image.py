"""Builds a disk with a whole Debian in the lab's cache, and reads its /boot from outside."""

import hashlib
import platform
import subprocess
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.lab import grub, programs, qemu
from mitigauge.lab.board import OLD_BIOS
from mitigauge.lab.cache import cache_folder, cached

HERE = Path(__file__).resolve().parent
ARGUMENTS = qemu.base_arguments(kvm=False)
#: The guest is this machine's release of Debian, so that both have the same Slurm.
SUITE = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
RECIPE = ("build.sh", "confine.sh", "finish.sh", "join-lab.service")
#: Where build.sh ends the partition of /boot.
BOOT_END = 512 << 20


def obtain(progress):
    """Return the cache's folder that holds `disk`, and build it if it is not there."""
    recipe = [SUITE, *ARGUMENTS, *((HERE / name).read_text() for name in RECIPE)]
    name = "debian_" + hashlib.sha256("\n".join(recipe).encode()).hexdigest()[:12]

    def fill(folder):
        log = cache_folder() / f"{name}.log"
        progress(f"Installing Debian {SUITE} on a disk, which takes some minutes. See {log}")
        with log.open("w") as stream:
            how = {"stdin": subprocess.DEVNULL, "stdout": stream, "stderr": stream}
            build = ["bash", HERE / "build.sh", folder, SUITE, " ".join(ARGUMENTS)]
            if subprocess.run(build, **how).returncode == 0:
                subprocess.run(_first_boot(folder), timeout=1200, **how)
        if b"The image is finished." not in log.read_bytes():
            raise InputError(f"Debian could not be installed. See the end of {log}")

    programs.require("debootstrap", "mke2fs", "qemu-system-x86_64")
    return cached(name, fill)


def _first_boot(folder):
    (kernel,), (initrd,) = folder.glob("vmlinuz-*"), folder.glob("initrd.img-*")
    arguments = (*ARGUMENTS, "root=/dev/vda2", "rw", "init=/finish.sh")
    boot = qemu.GuestBoot(str(kernel), str(initrd), arguments, OLD_BIOS.microcode)
    drive = f"file={folder / 'disk'},format=raw,if=virtio,cache=unsafe"
    return [*qemu.machine(boot, kvm=False, cpus=1, memory_mib=1024), "-drive", drive]


def release(folder):
    """Return the release of the image's kernel."""
    return next(folder.glob("vmlinuz-*")).name.removeprefix("vmlinuz-")


def make_overlay(folder, disk):
    """Make a disk that starts as the image and keeps its own changes."""
    programs.output("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", folder / "disk", disk)


def read_boot_file(disk, path):
    """Return a file of /boot as GRUB sees it, with no journal replayed, or nothing if absent."""
    raw, tree = disk.with_suffix(".raw"), grub.tools()
    start = f"driver=raw,size={BOOT_END},file.driver=qcow2,file.file.filename={disk}"
    programs.output("qemu-img", "convert", "--image-opts", start, raw)
    done = subprocess.run(
        [tree / "usr/bin/grub-fstest", raw, "cat", f"(loop0,msdos1){path}"],
        env={"LD_LIBRARY_PATH": str(tree / "usr/lib/x86_64-linux-gnu")},
        capture_output=True,
    )
    if done.returncode and b"not found" not in done.stderr:
        raise InputError(f"{disk}: {done.stderr.decode()}")
    return done.stdout
