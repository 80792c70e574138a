"""A one-shot GRUB entry: whatever happens to it, the boot after it is the normal one.

The entry lives in custom.cfg, which Debian's and Red Hat's grub.cfg both read last. So it
never becomes the default or shifts another entry's number, as a new BLS entry could.
"""

import glob
import os
import re
from typing import Iterator, List, Optional

from mitigauge.node.boot import machine, normal, programs
from mitigauge.node.boot.boots import Boot
from mitigauge.node.boot.durable import replace
from mitigauge.node.boot.failure import BootError
from mitigauge.node.boot.method import Method
from mitigauge.node.finding import Finding

ENTRY = "mitigauge"
_BEGIN, _END = "### BEGIN mitigauge ###\n", "### END mitigauge ###\n"
_BLOCK = re.compile(re.escape(_BEGIN) + ".*?" + re.escape(_END), re.DOTALL)
#: Red Hat's link to the grub.cfg in use; up to release 8 that is on the EFI partition.
_EFI_LINK = "/etc/grub2-efi.cfg"
_OTHER_METHOD = "choose the method kexec or command."


def _quoted(word: str) -> str:
    return "'" + word.replace("'", "'\\''") + "'"


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
            return file.read()
    except FileNotFoundError:
        return ""


def installed_names() -> List[str]:
    return [name for name in ("grub2", "grub") if programs.find(name + "-reboot")]


class Installation:
    """The node's GRUB: `grub` on Debian and its kin, `grub2` on Red Hat's."""

    def __init__(self) -> None:
        names = installed_names()
        if not names:
            raise BootError(
                "neither grub-reboot nor grub2-reboot is installed. "
                "Install grub2-common or grub2-tools, or " + _OTHER_METHOD
            )
        self.name = names[0]
        self.environment = os.path.join(normal.BOOT, self.name, "grubenv")
        self.config = os.path.join(normal.BOOT, self.name, "grub.cfg")
        if machine.uses_efi() and os.path.isfile(_EFI_LINK):
            self.config = os.path.realpath(_EFI_LINK)
        self.custom = os.path.join(os.path.dirname(self.config), "custom.cfg")

    def run(self, tool: str, *arguments: str) -> str:
        return programs.run([self.name + "-" + tool, *arguments]).strip()

    def require_one_shot(self) -> None:
        config = _read(self.config)
        for needed in ("save_env next_entry", "custom.cfg"):
            if needed not in config:
                raise BootError(
                    "{0} is missing or lacks '{1}', so GRUB would ignore a one-shot entry. "
                    "Run: {2}-mkconfig -o {0}".format(self.config, needed, self.name)
                )
        place = self.environment if os.path.exists(self.environment) else self.config
        kind = machine.file_system(place)
        obstacle = kind if kind in ("btrfs", "zfs") else machine.volume_layer(place)
        if obstacle:
            raise BootError(
                "{} is on {}, where GRUB cannot forget a one-shot entry: every later boot would "
                "use it. Put /boot on a plain partition, or {}".format(
                    self.environment, obstacle, _OTHER_METHOD
                )
            )

    def write_entry(self, entry: Optional[str]) -> None:
        """Replaces or removes our part of custom.cfg, and keeps the rest."""
        old = _read(self.custom)
        new = _BLOCK.sub("", old)
        if entry:
            new += ("\n" if new and not new.endswith("\n") else "") + _BEGIN + entry + _END
        if new != old and new:
            replace(self.custom, new)
        elif new != old:
            os.unlink(self.custom)

    def entry(self, title: str, plan: normal.Plan) -> str:
        # Red Hat 7 boots with linux16 or linuxefi, each with an initrd command to match.
        used = re.search(r"(?m)^\s*linux(16|efi)\s", _read(self.config))
        suffix = used.group(1) if used else ""
        uuid = self.run("probe", "--target=fs_uuid", normal.BOOT)
        image, *initrds = [self.run("mkrelpath", path) for path in [plan.image, *plan.initrds]]
        loads = [["linux" + suffix, image, *plan.arguments]]
        if initrds:
            loads.append(["initrd" + suffix, *initrds])
        # Where a load fails, GRUB would wait at its menu for ever. Red Hat's signed GRUB has
        # only the commands built into it, and `true` is not among them.
        steps = [
            "if ! {} {}; then reboot; fi".format(name, " ".join(map(_quoted, words)))
            for name, *words in loads
        ]
        lines = [
            'if [ "$default" = {} ]; then'.format(ENTRY),
            "menuentry {} --id {} --unrestricted {{".format(_quoted(title), ENTRY),
            "  search --no-floppy --fs-uuid --set=root " + _quoted(uuid),
            *("  " + step for step in steps),
            "}",
            "fi",
        ]
        return "".join(line + "\n" for line in lines)


def _require_readable(paths: List[str]) -> None:
    for path in paths:
        if path.startswith(normal.NAMELESS):
            continue
        if os.stat(path).st_dev != os.stat(normal.BOOT).st_dev:
            raise BootError(
                "{} is not on the file system of {}, where GRUB looks. "
                "Copy it there and change the site file.".format(path, normal.BOOT)
            )


class Grub(Method):
    def arm(self, boot: Boot) -> None:
        grub = Installation()
        grub.require_one_shot()
        plan = normal.plan(normal.remember(), boot)
        _require_readable([plan.image, *plan.initrds])
        grub.write_entry(grub.entry("mitigauge " + boot.feature, plan))
        grub.run("reboot", ENTRY)
        if not self._is_next(grub):
            raise BootError(
                "{}-reboot left no next_entry in {}. Check that file, or {}".format(
                    grub.name, grub.environment, _OTHER_METHOD
                )
            )

    def disarm(self) -> None:
        grub = Installation()
        try:
            # GRUB empties next_entry as it boots the entry, and leaves the name.
            is_spent = "next_entry=" in _read(grub.environment).splitlines()
            if self._is_next(grub) or (is_spent and _BEGIN in _read(grub.custom)):
                grub.run("editenv", grub.environment, "unset", "next_entry")
        finally:
            grub.write_entry(None)

    @staticmethod
    def _is_next(grub: Installation) -> bool:
        return "next_entry=" + ENTRY in _read(grub.environment).splitlines()

    def findings(self) -> Iterator[Finding]:
        grub = Installation()
        for tool in ("editenv", "probe", "mkrelpath"):
            if not programs.find(grub.name + "-" + tool):
                found = "{}-{} is missing".format(grub.name, tool)
                yield Finding("error", found, "Install all of GRUB's tools.")
        for image in sorted(glob.glob(os.path.join(normal.BOOT, "vmlinuz-*-mg-*"))):
            found = "{}-mkconfig could make {} the default kernel".format(grub.name, image)
            yield Finding("warning", found, "Move it into a folder, such as /boot/mitigauge.")
        grub.require_one_shot()
        yield Finding("ok", "GRUB can take a one-shot entry in " + grub.custom)

    def check(self, boot: Boot) -> None:
        plan = normal.plan(normal.read(), boot)
        _require_readable([plan.image, *plan.initrds])
