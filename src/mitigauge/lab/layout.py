"""Defines what a lab is made of, and where in its folder each part lives."""

import json
import os
import re
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.lab.qemu import CPU_SIGNATURE, SERVER_SIGNATURE

HEAD = "head"
_SUBNET = "10.77.0"
HEAD_ADDRESS = f"{_SUBNET}.254"
#: The guest that holds Lustre's servers. Slurm does not know it.
STORAGE = "storage"
SCRATCH = "/scratch"
LUSTRE_SCRATCH = "/lustre/scratch"

# A socket's whole path must fit in 107 bytes.
_LONGEST_FOLDER = 80


@dataclass(frozen=True)
class LabPlan:
    """This is the lab as it was started. `image`, `initrd` and `arguments` are its normal boot."""

    nodes: tuple[str, ...]
    cpus: int
    memory_mib: int
    kvm: bool
    accounting: bool
    lustre: str | None
    releases: tuple[str, ...]
    image: str
    initrd: str
    arguments: tuple[str, ...]
    attribute: bool = False
    #: More lines for slurm.conf.
    slurm_settings: str = ""
    #: With --disk: the cache's folder of each kernel in /boot, and that of the guests' tools.
    disk_kernels: tuple[str, ...] = ()
    tools: str | None = None
    #: How long the firmware takes at every boot but the first.
    boot_seconds: int = 0

    @property
    def has_disks(self) -> bool:
        return bool(self.disk_kernels)

    @property
    def signature(self) -> str:
        return SERVER_SIGNATURE if self.attribute else CPU_SIGNATURE

    @property
    def guests(self) -> tuple[str, ...]:
        return (*self.nodes, STORAGE) if self.lustre else self.nodes

    def number(self, guest: str) -> int:
        return self.guests.index(guest) + 1

    def address(self, guest: str) -> str:
        return f"{_SUBNET}.{self.number(guest)}"


class Lab:
    def __init__(self, folder: Path) -> None:
        self.folder = folder = folder.resolve()
        self.lock = folder / "mitigauge-lab.lock"
        self.site_file = folder / "site.toml"
        self.bin = folder / "bin"
        self.etc = folder / "etc"
        #: Files only with --disk. A guest cannot load one: that only changes the revision shown.
        self.microcode_update = self.etc / "microcode.bin"
        self.microcode_image = self.etc / "microcode.img"
        self.logs = folder / "logs"
        #: Sockets, daemons' state and guests' disks: all that ends with the lab.
        self.run = folder / "run"
        #: The one folder that guests can write.
        self.share = folder / "share"
        self.work = self.share / "work"
        self.boot = self.share / "boot"

    def claim(self) -> None:
        """Make the lab's folder, or check that it is safe to empty."""
        cure = "Set MITIGAUGE_LAB to a new folder with a short, plain path, such as /tmp/my-lab."
        if not re.fullmatch(rf"[\w./+-]{{1,{_LONGEST_FOLDER}}}", str(self.folder), re.ASCII):
            raise InputError(
                f"{self.folder}: slurm.conf and sockets need a path of at most {_LONGEST_FOLDER} "
                f"ASCII letters, digits and _ . / + -\n  {cure}"
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        self.require_own()
        if not self.lock.exists() and any(self.folder.iterdir()):
            raise InputError(f"{self.folder} holds files that are not a lab's.\n  {cure}")
        self.lock.touch()

    def require_own(self) -> None:
        """Refuse a folder that others can write, since it names programs to run and to end."""
        if not self.folder.exists():
            return
        found = self.folder.stat()
        if found.st_uid != os.getuid() or found.st_mode & 0o002:
            raise InputError(
                f"{self.folder} belongs to another user, or anyone may write in it.\n"
                "  Set MITIGAUGE_LAB to a folder of your own."
            )

    def clear(self) -> None:
        """Remove what a running lab had, and keep the logs and the work folder."""
        self.site_file.unlink(missing_ok=True)
        for folder in (self.bin, self.etc, self.run, self.boot):
            shutil.rmtree(folder, ignore_errors=True)

    def save(self, plan: LabPlan) -> None:
        (self.etc / "plan.json").write_text(json.dumps(asdict(plan), indent=1))

    def plan(self) -> LabPlan:
        saved = json.loads((self.etc / "plan.json").read_text())
        for key in ("nodes", "releases", "arguments", "disk_kernels"):
            saved[key] = tuple(saved.get(key, ()))
        return LabPlan(**saved)
