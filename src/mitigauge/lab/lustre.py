"""Makes a folder of Lustre modules and tools (`make install DESTDIR=...`) usable in guests."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.lab import programs
from mitigauge.lab.cache import cached
from mitigauge.lab.kernels import UnpackedKernel

_NEEDED = ("lustre.ko*", "osd_wbcfs.ko*", "mount.lustre", "mount_osd_wbcfs.so", "lfs", "lctl")


def lustre_kit(tree: Path, kernels: Sequence[UnpackedKernel]) -> Path:
    """Return a folder that links to the tree, and indexes its modules with each kernel's own."""
    tree = tree.resolve()
    if missing := [name for name in _NEEDED if not any(tree.rglob(name))]:
        raise InputError(
            f"{tree} lacks {', '.join(name.rstrip('*') for name in missing)}. Give the folder "
            "that `make install DESTDIR=FOLDER` filled from a Lustre built with its servers."
        )
    built = {folder.name: folder for folder in tree.glob("**/lib/modules/*")}
    if unserved := [kernel.release for kernel in kernels if kernel.release not in built]:
        raise InputError(
            f"{tree} has modules for Linux {', '.join(built)}, and the lab boots "
            f"{', '.join(unserved)}. Build Lustre for that, or choose the kernel with --kernel."
        )

    def fill(folder: Path) -> None:
        (folder / "tree").symlink_to(tree)
        for kernel in kernels:
            modules = folder / "lib/modules" / kernel.release
            modules.mkdir(parents=True)
            for name in ("kernel", "modules.order", "modules.builtin", "modules.builtin.modinfo"):
                (modules / name).symlink_to(kernel.modules / name)
            (modules / "updates").symlink_to(built[kernel.release])
            programs.output("depmod", "--basedir", folder, kernel.release)

    stamps = sorted((str(path), path.stat().st_mtime_ns) for path in tree.rglob("*.ko*"))
    return cached(
        f"lustre_{hashlib.sha256(repr((stamps, kernels)).encode()).hexdigest()[:16]}", fill
    )
