"""Downloads the distribution's kernels, and unpacks them in the cache. It installs nothing."""

import lzma
import platform
import re
import shutil
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.lab import programs
from mitigauge.lab.cache import cache_folder, cached
from mitigauge.lab.packages import unpack

_PARTS = re.compile(r"linux-(image|binary|modules)-(?!extra)[a-z0-9.+-]+")
_UPDATE = "Run `apt-get update` as root. `apt-cache search ^linux-image` lists the kernels."


@dataclass(frozen=True)
class UnpackedKernel:
    folder: Path

    @property
    def image(self) -> Path:
        return self.folder / "image"

    @property
    def modules(self) -> Path:
        return next((self.folder / "lib/modules").iterdir())

    @property
    def release(self) -> str:
        return self.modules.name


def default_package() -> str:
    system = platform.freedesktop_os_release()
    family = f"{system['ID']} {system.get('ID_LIKE', '')}".split()
    return "linux-image-virtual" if "ubuntu" in family else "linux-image-amd64"


def obtain(
    package: str, progress: Callable[[str], None], *, refresh: bool = False
) -> UnpackedKernel:
    """Return the kernel last fetched under this name, or with `refresh` the one apt now offers."""
    if not _PARTS.fullmatch(package):
        raise InputError(
            f"{package!r} is not a kernel package. Give a name such as {default_package()}; "
            "a kernel image of your own goes in a [kernel.NAME] table of --settings."
        )
    link = cache_folder() / package
    if refresh or not link.is_dir():
        parts = _parts(package)
        name, version = list(parts.items())[-1]
        folder = cached(f"{name}_{version}", lambda draft: _unpack_kernel(parts, draft, progress))
        if link.resolve() != folder:
            link.unlink(missing_ok=True)
            link.symlink_to(folder.name)
        return UnpackedKernel(folder)
    return UnpackedKernel(link.resolve())


def _parts(package: str) -> dict[str, str]:
    """Return the versions of a package and of the image and module packages that it leads to."""
    # Without Pattern-Only, apt takes an unknown name for a regular expression.
    query = ["-o", "APT::Cmd::Pattern-Only=true", "show", "--no-all-versions", package]
    unknown = f"apt does not know {package}. {_UPDATE}"
    text = programs.output("apt-cache", *query, cure=unknown).decode(errors="replace")
    fields = dict(re.findall(r"^(Version|Depends): (.*)$", text, re.MULTILINE))
    if "Version" not in fields:
        raise InputError(unknown)
    parts = {package: fields["Version"]}
    for dependency in fields.get("Depends", "").split(","):
        if named := _PARTS.match(dependency.strip()):
            parts |= _parts(named[0])
    return parts


def packed_image(kernel: UnpackedKernel) -> Path:
    """Return the vmlinuz as the package has it, because GRUB cannot start the bare kernel."""

    def fill(folder: Path) -> None:
        tree = unpack(list(_parts(f"linux-image-{kernel.release}")), folder, _UPDATE)
        shutil.copy(_images(tree)[0], folder / "vmlinuz")
        shutil.rmtree(tree)

    return cached(f"vmlinuz_{kernel.folder.name}", fill) / "vmlinuz"


def _images(tree: Path) -> list[Path]:
    return [*tree.glob("boot/vmlinuz-*"), *tree.glob("usr/lib/modules/*/vmlinuz")]


def _unpack_kernel(parts: dict[str, str], folder: Path, progress: Callable[[str], None]) -> None:
    progress(f"Downloading and unpacking {', '.join(parts)}")
    tree = unpack([f"{name}={version}" for name, version in parts.items()], folder, _UPDATE)
    images = _images(tree)
    modules = [*tree.glob("lib/modules/*/kernel"), *tree.glob("usr/lib/modules/*/kernel")]
    if not images or not modules:
        raise InputError(
            f"{', '.join(parts)} holds no kernel with modules. Try {default_package()}."
        )
    (folder / "image").write_bytes(_quickest_form(images[0].read_bytes(), tree))
    (folder / "lib").mkdir()
    modules[0].parents[1].rename(folder / "lib/modules")
    shutil.rmtree(tree)
    programs.output("depmod", "--basedir", folder, UnpackedKernel(folder).release)


def _quickest_form(image: bytes, tree: Path) -> bytes:
    """Return the bare kernel where PVH can start it: unpacking is most of an emulated boot."""
    configs = [*tree.glob("boot/config-*"), *tree.glob("usr/lib/modules/*/config")]
    if not configs or b"\nCONFIG_PVH=y\n" not in configs[0].read_bytes():
        return image
    # The offsets are in Linux's Documentation/arch/x86/boot.rst. A length follows the payload.
    offset, length = struct.unpack_from("<II", image, 0x248)
    start = (image[0x1F1] + 1) * 512 + offset
    bare = decompressed(image[start : start + length - 4])
    return bare if bare.startswith(b"\x7fELF") else image


def decompressed(data: bytes) -> bytes:
    if data.startswith(b"\xfd7zXZ"):
        return lzma.decompress(data)
    if data.startswith(b"\x28\xb5\x2f\xfd"):
        return programs.output("zstd", "--decompress", "--stdout", stdin=data)
    return data
