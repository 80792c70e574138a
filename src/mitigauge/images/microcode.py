"""Turns vendors' microcode updates into an image that Linux loads early in its boot."""

import re
import stat
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.node.boot import ucode
from mitigauge.node.files import write_whole
from mitigauge.output import require_ours
from mitigauge.text import decode

#: All of Intel's updates together are about 15 MiB, and three times that as text.
MAX_BYTES = 256 << 20
_KINDS = (
    "Give an Intel update (a file of intel-ucode/, or a .dat), an AMD container "
    "(microcode_amd*.bin) or an early-load image. A BIOS or an archive must be unpacked first."
)


@dataclass(frozen=True)
class Source:
    vendor: str
    data: bytes
    updates: tuple[ucode.Update, ...]


def files_in(paths: Sequence[Path]) -> list[Path]:
    """Replace each folder by its files, without the signatures and notes that vendors add."""
    files = []
    for path in paths:
        inside = sorted(path.iterdir()) if path.is_dir() else [path]
        kept = [file for file in inside if file == path or not _is_companion(file)]
        if not kept:
            raise InputError(f"{path} holds no files. {_KINDS}")
        files += kept
    return files


def _is_companion(path: Path) -> bool:
    return path.is_dir() or path.suffix == ".asc" or path.name.startswith((".", "README"))


def read(path: Path) -> list[Source]:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB. {_KINDS}")
    try:
        sources = [
            Source(vendor, content, tuple(ucode.updates(vendor, content)))
            for vendor, content in _by_vendor(data).items()
            if content
        ]
    except ucode.Corrupt as error:
        raise InputError(f"{path} is damaged: {error}. Get it from the vendor again.") from None
    if not sources:
        raise InputError(f"{path} holds no microcode. {_KINDS}")
    return sources


def _by_vendor(data: bytes) -> dict[str, bytes]:
    if data.startswith(ucode.INTEL_MAGIC):
        return {ucode.INTEL: data}
    if data.startswith(ucode.AMD_MAGIC):
        return {ucode.AMD: data}
    if data.startswith(b"07070"):
        return ucode.early_files(data)
    return {ucode.INTEL: _from_dat(decode(data))}


def _from_dat(text: str) -> bytes:
    """Decode Intel's text form, of C comments and hexadecimal words. Other text gives no bytes."""
    lines = re.sub(r"(?s)/\*.*?(\*/|\Z)", lambda found: "\n" * found[0].count("\n"), text)
    words: list[int] = []
    for number, line in enumerate(lines.splitlines(), 1):
        for word in line.replace(",", " ").split():
            if re.fullmatch(r"0[xX][0-9a-fA-F]{1,8}", word):
                words.append(int(word, 16))
            elif words:
                raise ucode.Corrupt(f"line {number} has {word[:20]!r} for a 32-bit number")
            else:
                return b""
    return struct.pack(f"<{len(words)}I", *words)


def early_image(sources: Sequence[Source]) -> bytes:
    """Return an uncompressed cpio archive. The same sources always give the same bytes."""
    image = bytearray()
    for number, (name, mode, content) in enumerate(_members(sources), 1):
        # Intel's CPUs want their data on a 16-byte boundary, and Linux may load it in place.
        padded = name.encode() + b"\0"
        if content:
            padded += bytes(-(len(image) + 110 + len(padded)) % 16)
        fields = (number, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(padded), 0)
        for part in (b"070701" + b"%08X" * 13 % fields + padded, content):
            image += part
            image += bytes(-len(image) % 4)
    return bytes(image + bytes(-len(image) % 512))


def _members(sources: Sequence[Source]) -> Iterator[tuple[str, int, bytes]]:
    for folder in ("kernel", "kernel/x86", "kernel/x86/microcode"):
        yield folder, stat.S_IFDIR | 0o755, b""
    for vendor in (ucode.INTEL, ucode.AMD):
        if parts := dict.fromkeys(source.data for source in sources if source.vendor == vendor):
            yield ucode.member_name(vendor), stat.S_IFREG | 0o644, b"".join(parts)
    yield "TRAILER!!!", 0, b""


def _is_early_image(path: Path) -> bool:
    """Say whether the file holds microcode and nothing else. An initrd can begin like one."""
    data = path.read_bytes()
    is_whole = data.rstrip(b"\0").endswith(b"TRAILER!!!") and data.count(b"TRAILER!!!") == 1
    return is_whole and data.startswith(early_image([])[:120])


def write_image(sources: Sequence[Source], path: Path) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file. Name a file for the image.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}. Make it, or choose another.")
    if path.exists() and not _is_early_image(path):
        require_ours(path)
    write_whole(str(path), early_image(sources), 0o644)
