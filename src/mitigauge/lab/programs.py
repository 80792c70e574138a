"""Finds and runs the host's programs that the lab is made of."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from mitigauge.errors import InputError

SCRIPTS = Path(__file__).with_name("scripts")

# Not the user's PATH: that may lead to a real cluster's Slurm, or to another lab's wrappers.
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
ENVIRONMENT = {"PATH": SYSTEM_PATH, "LC_ALL": "C"}

_PACKAGES = {
    "apt-cache": "apt",
    "apt-get": "apt",
    "debugfs": "e2fsprogs",
    "depmod": "kmod",
    "dpkg-deb": "dpkg",
    "ip": "iproute2",
    "mariadb-install-db": "mariadb-server",
    "mariadbd": "mariadb-server",
    "mke2fs": "e2fsprogs",
    "modprobe": "kmod",
    "munged": "munge",
    "nsenter": "util-linux",
    "qemu-system-x86_64": "qemu-system-x86",
    "sbatch": "slurm-client",
    "setpriv": "util-linux",
    "ssh": "openssh-client",
    "ssh-keygen": "openssh-client",
    "unshare": "util-linux",
}


def require(*names: str) -> None:
    missing = [name for name in names if not shutil.which(name, path=SYSTEM_PATH)]
    if missing:
        packages = sorted({_PACKAGES.get(name, name) for name in missing})
        raise InputError(
            f"The lab needs {', '.join(missing)}, which this machine lacks.\n"
            f"  Run scripts/setup, or on Debian or Ubuntu: apt-get install {' '.join(packages)}"
        )


def find(name: str) -> str:
    require(name)
    return str(shutil.which(name, path=SYSTEM_PATH))


def output(
    name: str, *arguments: str | Path, cwd: Path | None = None, stdin: bytes = b"", cure: str = ""
) -> bytes:
    command = [find(name), *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, input=stdin, capture_output=True, env=os.environ | ENVIRONMENT
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().splitlines()[-8:]
        lines = [f"{shlex.join(command)} failed with exit code {done.returncode}.", *said, cure]
        raise InputError("\n  ".join(filter(None, lines)))
    return done.stdout
