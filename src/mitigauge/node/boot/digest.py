"""One checksum over a bundle, the same on the login node and on a node that has it installed."""

import glob
import hashlib
import os
from typing import Dict, List

PACKAGE = "mitigauge"
PROGRAMS = ("helper", "reboot", "guard", "expire", "last-resort", "inspect")


def of_files(files: Dict[str, bytes]) -> str:
    total = hashlib.sha256()
    for name in sorted(files):
        total.update(name.encode() + b"\0" + hashlib.sha256(files[name]).digest())
    return total.hexdigest()[:16]


def of_code(files: Dict[str, bytes]) -> str:
    """Return a checksum that differs between versions of mitigauge, but not between sites."""
    return of_files({name: text for name, text in files.items() if name.endswith(".py")})


def names_in(folder: str) -> List[str]:
    pattern = os.path.join(glob.escape(folder), PACKAGE + "*", "**", "*.py")
    modules = [os.path.relpath(path, folder) for path in glob.glob(pattern, recursive=True)]
    chained = [name for name in os.listdir(folder) if name in ("guard.next", "expire.next")]
    return ["boots.json", "features", *PROGRAMS, *chained, *modules]


def files_in(folder: str) -> Dict[str, bytes]:
    files = {}
    for name in names_in(folder):
        with open(os.path.join(folder, name), "rb") as file:
            files[name] = file.read()
    return files


def of_folder(folder: str) -> str:
    return of_files(files_in(folder))
