"""A lab whose nodes are a whole Debian, with their own root disk, systemd, and /boot on XFS.

Run it as root in place of `mitigauge`, for `lab up`. The lab then runs it again as each node's
firmware. As with `lab up --disk`, nothing of mitigauge's is in Slurm or on the nodes.
"""

import shutil
import sys
from pathlib import Path

import image

from mitigauge.lab import firmware, grub, programs
from mitigauge.lab.board import Board
from mitigauge.lab.layout import Lab, LabPlan

#: join.sh links the first to systemd's `reboot`. Debian lets no job's script run from /run.
SLURM_SETTINGS = "RebootProgram=/run/lab/reboot\nSlurmdSpoolDir=/var/spool/slurmd\n"
#: systemd's boot is several times the work of the lab's usual guest's.
FIRST_BOOT_SECONDS = 900


class Firmware(firmware.DiskFirmware):
    def _command(self, request):
        drive = f"id=root,file={self._board.boot_disk},format=qcow2,if=none,cache=unsafe"
        device = "virtio-blk-pci,drive=root,bootindex=0,addr=0x10"
        return [*super()._command(request), "-drive", drive, "-device", device]


def make_plan(lab, options, progress):
    from mitigauge.lab import sitefile

    programs.require("qemu-img", "slurmctld", "sbatch", "munged", "ssh", "ssh-keygen")
    folder = image.obtain(progress)
    grub.tools()
    more = options.slurm_conf.read_text() if options.slurm_conf else ""
    plan = LabPlan(
        nodes=tuple(f"n{number + 1}" for number in range(options.nodes)),
        cpus=options.cpus or 1,
        memory_mib=3072,
        kvm=False,
        accounting=options.accounting,
        lustre=None,
        releases=(image.release(folder),),
        image="",
        initrd="",
        arguments=image.ARGUMENTS,
        slurm_settings=SLURM_SETTINGS + more,
        disk_kernels=(str(folder),),
        boot_seconds=options.boot_seconds,
    )
    values = sitefile.lab_values(lab, plan, {})
    return plan, sitefile.with_settings(values, options.settings) if options.settings else values


def write_disks(lab, plan):
    """Give each node its disk, and the lab the scripts that its nodes start from."""
    for node in plan.nodes:
        image.make_overlay(Path(plan.disk_kernels[0]), Board(lab, node).boot_disk)
        (lab.logs / f"{node}.boots").symlink_to(lab.boot / node / "boots")
    shutil.copy(image.HERE / "join.sh", lab.boot)


def up():
    from mitigauge.cli.main import main
    from mitigauge.lab import cluster, disks, files

    write_files = files.write_files

    def with_own_firmware(lab, plan, site, site_text):
        write_files(lab, plan, site, site_text)
        python = lab.etc / "firmware"
        python.write_text(f'#!/bin/sh\nexec {sys.executable} {image.HERE / "lab.py"} "$@"\n')
        python.chmod(0o755)
        with (lab.etc / "settings.sh").open("a") as settings:
            print(f"PYTHON={python}", file=settings)

    cluster.make_plan, disks.write_disks = make_plan, write_disks
    files.write_files = with_own_firmware
    cluster._SECONDS_A_GUEST = FIRST_BOOT_SECONDS
    return main()


if __name__ == "__main__":
    if sys.argv[1] == "-m":
        grub.read_file = image.read_boot_file
        Firmware(Lab(Path(sys.argv[3])), sys.argv[4]).run()
    else:
        sys.exit(up())
