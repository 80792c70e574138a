"""Downloads the distribution's packages, and unpacks them in the cache. It installs nothing."""

import hashlib
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from mitigauge.lab import programs
from mitigauge.lab.cache import cached

_UPDATE = "Run `apt-get update` as root."


def unpack(packages: Sequence[str], folder: Path, cure: str = _UPDATE) -> Path:
    """Download packages, and return a tree of their files inside the folder."""
    programs.output("apt-get", "download", *packages, cwd=folder, cure=cure)
    for archive in folder.glob("*.deb"):
        programs.output("dpkg-deb", "--extract", archive, folder / "tree")
        archive.unlink()
    return folder / "tree"


def unpacked(*names: str, with_dependencies: bool = False) -> Path:
    """Return a tree of packages to lay over this machine's root, if asked with what they need."""

    def fill(folder: Path) -> None:
        wanted = set(names)
        if with_dependencies:
            query = ["--simulate", "--no-install-recommends", "install", *names]
            listing = programs.output("apt-get", *query, cure=_UPDATE).decode()
            wanted.update(re.findall(r"(?m)^Inst (\S+)", listing))
        tree = unpack(sorted(wanted), folder)
        # Debian's /bin, /sbin and /lib are links, which a folder in an overlay would hide.
        for old in (tree / name for name in ("bin", "sbin", "lib")):
            if old.is_dir() and not old.is_symlink():
                shutil.copytree(old, tree / "usr" / old.name, symlinks=True, dirs_exist_ok=True)
                shutil.rmtree(old)

    key = hashlib.sha256(" ".join(names).encode()).hexdigest()[:12]
    return cached(f"packages_{key}", fill) / "tree"
