"""Plays a node's management board: its BIOS, its power and the fault that it is told to have."""

import os
from dataclasses import dataclass

from mitigauge.lab.layout import Lab
from mitigauge.node.files import write_whole

FAULTS = ("wrong-boot", "power-off", "never-return")
#: On the bell, this presses the reset button. Any other byte says that the fault has changed.
RESET = b"r"


@dataclass(frozen=True)
class BiosRelease:
    version: str
    date: str
    microcode: int

    def __str__(self) -> str:
        return f"{self.version} (microcode {self.microcode:#x})"


OLD_BIOS = BiosRelease("1.0", "01/01/2017", 0x2E)
NEW_BIOS = BiosRelease("2.0", "04/01/2018", 0x3C)


class Board:
    """A board is kept in files, which the command line and the node's firmware both see."""

    def __init__(self, lab: Lab, node: str) -> None:
        self.node = node
        self._folder = lab.run / node
        self.disk = self._folder / "disk"
        self.boot_disk = self._folder / "boot-disk"
        self.bell = self._folder / "bell"
        self.console = lab.logs / f"{node}.log"
        # The guest writes these two.
        self.next_boot = lab.boot / node / "next.json"
        self.booted = lab.boot / node / "booted"

    def create(self) -> None:
        self._folder.mkdir()
        self.next_boot.parent.mkdir()
        os.mkfifo(self.bell, 0o600)
        self.set_fault(None)
        self.set_power("off")

    @property
    def bios(self) -> BiosRelease:
        return NEW_BIOS if (self._folder / "flashed").exists() else OLD_BIOS

    def flash(self) -> None:
        (self._folder / "flashed").touch()

    @property
    def fault(self) -> str | None:
        return (self._folder / "fault").read_text() or None

    def set_fault(self, fault: str | None) -> None:
        write_whole(str(self._folder / "fault"), (fault or "").encode())
        self._ring(b"!")

    def reset(self) -> None:
        """Restart the node at once, with nothing unmounted."""
        self._ring(RESET)

    def _ring(self, word: bytes) -> None:
        bell = os.open(self.bell, os.O_RDWR | os.O_NONBLOCK)
        os.write(bell, word)
        os.close(bell)

    @property
    def power(self) -> str:
        """Return `on`, `off`, or `failed` when even the normal boot did not come up."""
        return (self._folder / "power").read_text()

    def set_power(self, power: str) -> None:
        write_whole(str(self._folder / "power"), power.encode())
