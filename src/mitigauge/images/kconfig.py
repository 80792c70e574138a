"""Kernel configurations: reading them, merging them, and checking what Kconfig made of them."""

import gzip
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.text import decode

Options = dict[str, str]
OFF = "n"
_SET = re.compile(r"(CONFIG_\w+)\s*=\s*(.*)")
_UNSET = re.compile(r"#\s*(CONFIG_\w+) is not set")


@dataclass(frozen=True)
class Fragment:
    """One option under each of the names that it has had."""

    path: Path
    options: Options

    def fault(self, final: Options) -> str | None:
        on = [name for name, value in self.options.items() if value != OFF]
        if on and all(final.get(name, OFF) == OFF for name in on):
            known = any(name in final for name in on)
            why = "it was turned off" if known else "this tree lacks it, or what it depends on"
            return f"{' or '.join(on)} should be on, but {why}"
        for name, value in self.options.items():
            if value == OFF and final.get(name, OFF) != OFF:
                return f"{name} should be off, but another option selects it"
        return None


def read(path: Path) -> Options:
    options = {}
    for number, line in enumerate(map(str.strip, _decoded(path).splitlines()), 1):
        if match := _SET.fullmatch(line):
            options[match[1]] = match[2]
        elif match := _UNSET.fullmatch(line):
            options[match[1]] = OFF
        elif line and not line.startswith("#"):
            raise InputError(
                f"{path}, line {number}: expected CONFIG_NAME=value, found {line[:60]!r}. "
                "Give a kernel configuration, such as /boot/config-$(uname -r)."
            )
    if not options:
        raise InputError(
            f"{path} sets no option. Give a kernel configuration, such as /boot/config-$(uname -r)."
        )
    return options


def text(options: Options) -> str:
    return "".join(
        f"# {name} is not set\n" if value == OFF else f"{name}={value}\n"
        for name, value in options.items()
    )


def differing(one: Options, other: Options) -> list[str]:
    return sorted(name for name in one | other if one.get(name, OFF) != other.get(name, OFF))


def lost(asked: Options, final: Options) -> list[str]:
    return [name for name, value in asked.items() if value != OFF and final.get(name, OFF) == OFF]


def _decoded(path: Path) -> str:
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):  # /proc/config.gz
        try:
            data = gzip.decompress(data)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    return decode(data)
