"""Builds the guests' initramfs, from busybox and the modules that reach the host's files."""

import hashlib
import shutil
import tempfile
from pathlib import Path

from mitigauge.lab import programs
from mitigauge.lab.cache import cached
from mitigauge.lab.kernels import UnpackedKernel, decompressed
from mitigauge.lab.packages import unpack

_MODULES = ("virtio_pci", "virtio_net", "virtio_blk", "9pnet_virtio", "9p", "overlay", "ext4")


def initramfs_for(kernel: UnpackedKernel) -> Path:
    busybox, init = static_busybox(), programs.SCRIPTS / "init.sh"
    recipe = repr((kernel.folder, _MODULES)).encode() + init.read_bytes() + busybox.read_bytes()

    def fill(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as name:
            tree = Path(name)
            (tree / "bin").mkdir()
            shutil.copy(busybox, tree / "bin/busybox")
            shutil.copy(init, tree / "init")
            (tree / "init").chmod(0o755)
            _add_modules(kernel, tree / "modules" / kernel.release)
            (folder / "initramfs").write_bytes(archive(tree))

    return cached(f"initramfs_{hashlib.sha256(recipe).hexdigest()[:16]}", fill) / "initramfs"


def static_busybox() -> Path:
    """Return a static busybox. Installing one would rebuild this machine's own initramfs."""

    def fill(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as name:
            tree = unpack(["busybox-static"], Path(name))
            shutil.copy(next(tree.glob("**/bin/busybox")), folder)

    return cached("busybox-static", fill) / "busybox"


def archive(tree: Path) -> bytes:
    names = "".join(f"{path.relative_to(tree)}\n" for path in sorted(tree.rglob("*")))
    return programs.output("cpio", "-o", "-H", "newc", "-R", "0:0", cwd=tree, stdin=names.encode())


def _add_modules(kernel: UnpackedKernel, folder: Path) -> None:
    """Copy the modules that a boot needs, numbered in loading order, and link to the others."""
    query = ["--config", "/dev/null", "--dirname", str(kernel.folder)]
    query += ["--set-version", kernel.release, "--show-depends", "--all", *_MODULES]
    cure = "The lab needs a kernel with virtio, 9p and overlayfs; the cloud flavours lack 9p."
    lines = programs.output("modprobe", *query, cure=cure).decode().splitlines()
    paths = [line.removeprefix("insmod ").strip() for line in lines if line.startswith("insmod ")]
    folder.mkdir(parents=True)
    for number, path in enumerate(map(Path, dict.fromkeys(paths))):
        name = path.name.partition(".")[0]
        (folder / f"{number:02}-{name}.ko").write_bytes(decompressed(path.read_bytes()))
    (folder / "all").symlink_to(kernel.modules)
