"""Reads the one-shot entry on a node's disk, so that the firmware can play its microcode."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from mitigauge.lab import grub
from mitigauge.node.boot import label, ucode
from mitigauge.node.boot.grub import ENTRY

_CUSTOM = "/grub/custom.cfg"
_LOAD = r"(?m)^(  if ! {} )(.*)(; then reboot; fi)$"


@dataclass(frozen=True)
class OneShotEntry:
    disk: Path
    text: str

    @classmethod
    def on(cls, disk: Path) -> "OneShotEntry | None":
        chosen = f"\nnext_entry={ENTRY}\n".encode() in grub.read_file(disk, "/grub/grubenv")
        return cls(disk, grub.read_file(disk, _CUSTOM).decode("latin-1")) if chosen else None

    def words(self, command: str) -> list[str]:
        """Return what the entry gives to `linux` or to `initrd`."""
        found = re.search(_LOAD.format(command), self.text)
        return shlex.split(found[2]) if found else []

    def revision(self, signature: str) -> int:
        """Return the revision that Linux would load from the front of the initrd, or 0."""
        initrds = self.words("initrd")
        if not initrds or "dis_ucode_ldr" in self.words("linux"):
            return 0
        try:
            files = ucode.early_files(grub.read_file(self.disk, initrds[0]))
            updates = ucode.updates(ucode.INTEL, files.get(ucode.INTEL, b""))
        except ucode.Corrupt:
            return 0
        return max((each.revision for each in updates if each.signature == signature), default=0)

    def spoil(self, production: tuple[str, ...]) -> None:
        """Cause the fault wrong-boot: keep the entry's label, and switch all mitigations off."""
        words = self.words("linux")
        labels = [word for word in words if word.startswith(label.PREFIX)]
        line = shlex.join([*words[:1], *production, "mitigations=off", *labels])
        text = re.sub(_LOAD.format("linux"), lambda old: old[1] + line + old[3], self.text)
        grub.replace_file(self.disk, _CUSTOM, text.encode("latin-1"))
