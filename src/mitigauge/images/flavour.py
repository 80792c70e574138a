"""The builds of a kernel flavour, read from kernels/NAME/builds.toml and its fragments."""

import tomllib
from dataclasses import dataclass

from mitigauge.errors import InputError
from mitigauge.images import kconfig
from mitigauge.paths import DATA
from mitigauge.text import decode


@dataclass(frozen=True)
class Flavour:
    name: str
    needs_patch: bool
    menus: kconfig.Options
    builds: dict[str, tuple[kconfig.Fragment, ...]]


def flavour_names() -> list[str]:
    return sorted(path.parent.name for path in DATA.glob("kernels/*/builds.toml"))


def load_flavour(name: str) -> Flavour:
    path = DATA / "kernels" / name / "builds.toml"

    def fragment(stem: str) -> kconfig.Fragment:
        file = path.with_name(f"{stem}.config")
        return kconfig.Fragment(file, kconfig.read(file))

    try:
        data = tomllib.loads(decode(path.read_bytes()))
        menus = {k: v for stem in data["menus"] for k, v in fragment(stem).options.items()}
        builds = {build: tuple(map(fragment, stems)) for build, stems in data["builds"].items()}
        return Flavour(name, bool(data["needs_patch"]), menus, builds)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: {error}. It needs needs_patch, menus and [builds], as mainline's has."
        ) from None
