"""Plays one node's firmware: chooses each boot, and starts QEMU again when the guest reboots."""

import json
import os
import select
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from mitigauge.lab import programs, qemu
from mitigauge.lab.board import NEW_BIOS, RESET, BiosRelease, Board
from mitigauge.lab.layout import Lab, LabPlan
from mitigauge.lab.oneshot import OneShotEntry

_DISK_SIZE = "8G"


def choose_boot(
    plan: LabPlan, bios: BiosRelease, request: dict[str, Any] | None, wrong: bool
) -> qemu.GuestBoot:
    """Return the boot that the helper's request asks for, or else the normal boot."""
    if request is None or request["normal"]:
        return qemu.GuestBoot(plan.image, plan.initrd, plan.arguments, bios.microcode)
    arguments = tuple(request["arguments"])
    loads_microcode = request["microcode_image"] and "dis_ucode_ldr" not in arguments
    if wrong:
        label = [argument for argument in arguments if argument.startswith("mitigauge=")]
        arguments, loads_microcode = (*plan.arguments, "mitigations=off", *label), False
    return qemu.GuestBoot(
        request["image"] or plan.image,
        request["initrd"] or plan.initrd,
        arguments,
        NEW_BIOS.microcode if loads_microcode else bios.microcode,
    )


class Firmware:
    def __init__(self, lab: Lab, node: str) -> None:
        self._lab = lab
        self._plan = lab.plan()
        self._board = Board(lab, node)
        self._bell = os.open(self._board.bell, os.O_RDWR)

    def run(self) -> None:
        board, seconds = self._board, 0
        while True:
            if board.fault in ("power-off", "never-return"):
                self._take_request()
                board.set_power("off")
                os.read(self._bell, 4096)
            elif self._test_hardware(seconds):
                request = self._take_request()
                if not self._boot(request) and request is None:
                    board.set_power("failed")
                    os.read(self._bell, 4096)
            seconds = self._plan.boot_seconds

    def _test_hardware(self, seconds: int) -> bool:
        """Spend the firmware's time. Return False if a reset or a power cut ends it early."""
        self._board.booted.unlink(missing_ok=True)
        self._board.set_power("on")
        deadline = time.monotonic() + seconds
        while select.select([self._bell], [], [], max(0, deadline - time.monotonic()))[0]:
            if self._is_cut():
                return False
        return True

    def _is_cut(self) -> bool:
        """Answer the bell, and return whether it ends the boot."""
        return RESET in os.read(self._bell, 4096) or self._board.fault == "power-off"

    def _take_request(self) -> dict[str, Any] | None:
        """Return the helper's request and remove it, so that it serves only one boot."""
        try:
            request: dict[str, Any] = json.loads(self._board.next_boot.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        self._board.next_boot.unlink()
        return request

    def _boot(self, request: dict[str, Any] | None) -> bool:
        """Run the guest to its end, and return False if it ended by itself before it was up."""
        board = self._board
        command = self._command(request)
        self._wipe_disk()
        with board.console.open("a") as console:
            console.write(f"\n{time.strftime('%F %T')} {shlex.join(command)}\n")
            console.flush()
            guest = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=console, stderr=console
            )
        ended = os.pidfd_open(guest.pid)
        cut = False
        while not cut and ended not in select.select([ended, self._bell], [], [])[0]:
            cut = self._is_cut()
        guest.kill()
        guest.wait()
        os.close(ended)
        return cut or board.booted.exists()

    def _command(self, request: dict[str, Any] | None) -> list[str]:
        plan, board, bios = self._plan, self._board, self._board.bios
        boot = self._choose(request)
        return [
            *qemu.machine(
                boot,
                kvm=plan.kvm,
                cpus=plan.cpus,
                memory_mib=plan.memory_mib,
                signature=plan.signature,
            ),
            *qemu.identity(board.node, bios.version, bios.date, kvm=plan.kvm),
            *qemu.devices(board.node, plan.number(board.node), self._lab.share, board.disk),
            *(qemu.boot_devices(board.boot_disk, plan.tools) if plan.tools else []),
        ]

    def _choose(self, request: dict[str, Any] | None) -> qemu.GuestBoot:
        board = self._board
        return choose_boot(self._plan, board.bios, request, wrong=board.fault == "wrong-boot")

    def _wipe_disk(self) -> None:
        """Make an empty scratch disk for the next boot, with no inode tables to fill in later."""
        disk = self._board.disk
        disk.unlink(missing_ok=True)
        disk.touch(0o600)
        options = ["-q", "-t", "ext4", "-O", "^has_journal", "-E", "lazy_itable_init=1"]
        programs.output("mke2fs", *options, disk, _DISK_SIZE)


class DiskFirmware(Firmware):
    """This firmware leaves the boot to GRUB, and chooses only the CPU's microcode revision."""

    def _take_request(self) -> dict[str, Any] | None:
        return {} if OneShotEntry.on(self._board.boot_disk) else None

    def _choose(self, request: dict[str, Any] | None) -> qemu.GuestBoot:
        entry, revision = OneShotEntry.on(self._board.boot_disk), self._board.bios.microcode
        if entry and self._board.fault == "wrong-boot":
            entry.spoil(self._plan.arguments)
        elif entry:
            revision = max(revision, entry.revision(self._plan.signature))
        return qemu.GuestBoot("", "", (), revision)


if __name__ == "__main__":
    its_lab = Lab(Path(sys.argv[1]))
    (DiskFirmware if its_lab.plan().has_disks else Firmware)(its_lab, sys.argv[2]).run()
