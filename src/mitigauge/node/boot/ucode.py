"""Reads Intel's and AMD's microcode files, as Linux's loaders lay them out."""

import struct
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

INTEL, AMD = "GenuineIntel", "AuthenticAMD"
AMD_MAGIC = b"DMA\0"
INTEL_MAGIC = b"\x01\0\0\0"
_INTEL_HEADER = 48
_AMD_PATCH_HEADER = 64
#: Each Zen model's last revision before the BIOS fix for Entrysign, as in Linux 6.18's
#: arch/x86/kernel/cpu/microcode/amd.c. All but a revision's lowest byte name the model.
_AMD_CUTOFFS = {
    int(word, 16) >> 8: int(word, 16)
    for family in (
        "8001277 800820f 830107c 860010e 8608108 8701034 8a0000a",
        "a00107a a0011da a001243 a00820e a101153 a10124e a108109 a20102f a201212 a404109",
        "a500013 a60120a a704109 a705208 a708009 a70c009 aa00116 aa00218",
        "b002146 b008111 b101046 b204031 b404031 b404101 b600031 b608031 b700031",
    )
    for word in family.split()
}
#: The first revision of each Zen 2 model that Linux trusts against Zenbleed, as in Linux 6.12's
#: arch/x86/kernel/cpu/amd.c.
_ZENBLEED_FIXES = {
    "23-49": 0x830107B,
    "23-96": 0x860010C,
    "23-104": 0x8608107,
    "23-113": 0x8701033,
    "23-160": 0x8A00009,
}
FLASH_ONLY = "This update can be priced only by flashing: mitigauge site init --flash"


class Corrupt(ValueError):
    """A microcode file is damaged. The text gives the place and the fault."""


class Update(NamedTuple):
    cpuid: int
    platforms: int  # Intel's processor flags; 0 on AMD
    revision: int
    date: str
    #: On AMD, the same for all patches of one container, and higher for a later container.
    container: int = 0

    @property
    def signature(self) -> str:
        """Return the family, model and stepping in decimal, as /proc/cpuinfo has them."""
        family, model = self.cpuid >> 8 & 15, self.cpuid >> 4 & 15
        if family >= 6:
            model += (self.cpuid >> 16 & 15) << 4
        if family == 15:
            family += self.cpuid >> 20 & 255
        return "{}-{}-{}".format(family, model, self.cpuid & 15)


def amd_loads(running: int, patch: int) -> bool:
    """Say whether Linux would try an AMD patch. It skips one across the Entrysign cutoff."""
    cutoff = _AMD_CUTOFFS.get(running >> 8)
    return cutoff is None or (running <= cutoff) == (patch <= cutoff)


def amd_refusal(running: int, patch: int) -> str:
    text = "Linux will not load {:#x} over {:#x}, as only a BIOS can cross AMD's Entrysign fix"
    return text.format(patch, running)


def zenbleed_note(signature: str, revision: int) -> Optional[str]:
    """Return a note if Linux works around Zenbleed on this CPU and revision, unseen."""
    fixed = _ZENBLEED_FIXES.get(signature.rpartition("-")[0], 0)
    if revision >= fixed:
        return None
    return (
        "on CPU {} with microcode below {:#x}, Linux turns on a workaround for Zenbleed that no "
        "file shows, so the old microcode's times may include its cost".format(signature, fixed)
    )


def choice(held: List[Update], running: int, platform: int) -> Optional[int]:
    """Return the revision that Linux would take of one signature's updates, given in file order.

    `platform` is Intel's processor flag, or 0 if that is not known.
    """
    if not any(update.platforms for update in held):
        # On AMD it takes the last match in the first container that has one, not the highest.
        held = [update for update in held if amd_loads(running, update.revision)]
        first = [update for update in held if update.container == held[0].container]
        return first[-1].revision if first else None
    if not platform:
        # Platforms that differ in their microcode number it from bases far apart.
        platform = min(held, key=lambda update: abs(update.revision - running)).platforms
    return max((each.revision for each in held if each.platforms & platform), default=None)


def updates(vendor: str, data: bytes) -> List[Update]:
    found = []  # type: List[Update]
    offset = 0
    while offset < len(data):
        more, offset = (_intel_update if vendor == INTEL else _amd_container)(data, offset)
        found += more
    return found


def _words(data: bytes, offset: int, size: int) -> Tuple[int, ...]:
    if offset + size > len(data):
        raise Corrupt(
            "it is cut short: it ends at byte {}, but the part at byte {} needs {} bytes".format(
                len(data), offset, size
            )
        )
    return struct.unpack_from("<{}I".format(size // 4), data, offset)


def _require(holds: bool, offset: int, fault: str) -> None:
    if not holds:
        raise Corrupt("the part at byte {} {}".format(offset, fault))


def _date(packed: int) -> str:
    return "{:04x}-{:02x}-{:02x}".format(packed & 0xFFFF, packed >> 24, packed >> 16 & 255)


def _intel_update(data: bytes, offset: int) -> Tuple[List[Update], int]:
    header = _words(data, offset, _INTEL_HEADER)
    version, revision, date, cpuid, checksum, loader, platforms, size, total = header[:9]
    _require(version == loader == 1, offset, "has no microcode header")
    if size == 0:  # the oldest updates leave both sizes out
        size, total = 2000, 2048
    body = _INTEL_HEADER + size
    _require(size % 4 == total % 4 == 0 and body <= total, offset, "has impossible sizes")
    words = _words(data, offset, total)
    _require(sum(words[: body // 4]) % 2**32 == 0, offset, "has a wrong checksum")
    found = [Update(cpuid, platforms, revision, _date(date))]
    table = words[body // 4 :]
    if table:
        sound = len(table) == 5 + 3 * table[0] and sum(table) % 2**32 == 0
        rows = [table[start : start + 3] for start in range(5, len(table), 3)]
        sound &= all((sum(row) - cpuid - platforms - checksum) % 2**32 == 0 for row in rows)
        _require(sound, offset + body, "is a damaged table of further signatures")
        found += [Update(row[0], row[1], revision, _date(date)) for row in rows]
    return found, offset + total


def _amd_container(data: bytes, offset: int) -> Tuple[List[Update], int]:
    start = offset
    _, kind, size = _words(data, offset, 12)
    sound = data.startswith(AMD_MAGIC, offset) and kind == 0 and size > 0 and size % 16 == 0
    _require(sound, offset, "has no container header")
    table = _words(data, offset + 12, size)
    cpus = [(table[i], table[i + 3] & 0xFFFF) for i in range(0, len(table), 4) if table[i]]
    offset += 12 + size
    found = []  # type: List[Update]
    while offset < len(data) and not data.startswith(AMD_MAGIC, offset):
        kind, size = _words(data, offset, 8)
        _require(kind == 1 and size >= _AMD_PATCH_HEADER, offset, "has no patch header")
        patch = _words(data, offset + 8, size)
        served = [cpuid for cpuid, key in cpus if key == patch[6] & 0xFFFF]
        _require(bool(served), offset, "is a patch for no CPU in the container's table")
        found += [Update(cpuid, 0, patch[1], _date(patch[0]), start) for cpuid in served]
        offset += 8 + size
    # AMD has no checksum to read. A file cut between two patches shows only in this.
    whole = bool(found) and {cpuid for cpuid, _ in cpus} <= {update.cpuid for update in found}
    _require(whole, start, "lists a CPU whose patch is missing, so the file is cut short")
    return found, offset


def member_name(vendor: str) -> str:
    return "kernel/x86/microcode/{}.bin".format(vendor)


def early_files(image: bytes) -> Dict[str, bytes]:
    """Return each vendor's file in an early-load image. Like Linux, take the first of a name."""
    found = {}  # type: Dict[str, bytes]
    for name, content in _cpio_members(image):
        for vendor in (INTEL, AMD):
            if name == member_name(vendor).encode():
                found.setdefault(vendor, content)
    return found


def _cpio_members(image: bytes) -> Iterator[Tuple[bytes, bytes]]:
    offset, name = 0, b"TRAILER!!!"
    while image.startswith((b"070701", b"070702"), offset):
        _words(image, offset, 110)
        try:
            size, name_size = (int(image[offset + at : offset + at + 8], 16) for at in (54, 94))
        except ValueError:
            size = name_size = -1
        _require(size >= 0 and name_size > 0, offset, "is a damaged cpio header")
        start = (offset + 110 + name_size + 3) & ~3
        _words(image, start, size)
        name = image[offset + 110 : offset + 110 + name_size].rstrip(b"\0")
        yield name, image[start : start + size]
        offset = (start + size + 3) & ~3
        while image.startswith(b"\0\0\0\0", offset):
            offset += 4
    _require(name == b"TRAILER!!!", offset, "should go on with the archive, which is cut short")
