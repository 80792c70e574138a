"""Configures and compiles the builds of a kernel flavour, outside the source tree.

kernels/NAME/builds.toml names a flavour's builds, and the .config fragments that make each one.
"""

import gzip
import hashlib
import json
import os
import re
import shutil
import subprocess
import tomllib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.output import require_ours
from mitigauge.paths import DATA
from mitigauge.text import decode

ConfigOptions = dict[str, str]
OFF = "n"
_SET = re.compile(r"(CONFIG_\w+)\s*=\s*(.*)")
_UNSET = re.compile(r"#\s*(CONFIG_\w+) is not set")


@dataclass(frozen=True)
class Fragment:
    """Holds a .config file that sets one option, under each name that Linux has given it."""

    path: Path
    options: ConfigOptions

    def fault(self, final: ConfigOptions) -> str | None:
        on = [name for name, value in self.options.items() if value != OFF]
        if on and all(final.get(name, OFF) == OFF for name in on):
            known = any(name in final for name in on)
            why = "it was turned off" if known else "this tree lacks it, or what it depends on"
            return f"{' or '.join(on)} should be on, but {why}"
        for name, value in self.options.items():
            if value == OFF and final.get(name, OFF) != OFF:
                return f"{name} should be off, but another option selects it"
        return None


def read_config(path: Path) -> ConfigOptions:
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


def _config_text(options: ConfigOptions) -> str:
    return "".join(
        f"# {name} is not set\n" if value == OFF else f"{name}={value}\n"
        for name, value in options.items()
    )


def differing_options(one: ConfigOptions, other: ConfigOptions) -> list[str]:
    return sorted(name for name in one | other if one.get(name, OFF) != other.get(name, OFF))


def lost_options(asked: ConfigOptions, final: ConfigOptions) -> list[str]:
    return [name for name, value in asked.items() if value != OFF and final.get(name, OFF) == OFF]


def _decoded(path: Path) -> str:
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):  # /proc/config.gz
        try:
            data = gzip.decompress(data)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    return decode(data)


@dataclass(frozen=True)
class FlavourBuilds:
    name: str
    needs_patch: bool
    menus: ConfigOptions
    builds: dict[str, tuple[Fragment, ...]]


def flavour_names() -> list[str]:
    return sorted(path.parent.name for path in DATA.glob("kernels/*/builds.toml"))


def load_flavour(name: str) -> FlavourBuilds:
    path = DATA / "kernels" / name / "builds.toml"

    def fragment(stem: str) -> Fragment:
        file = path.with_name(f"{stem}.config")
        return Fragment(file, read_config(file))

    try:
        data = tomllib.loads(decode(path.read_bytes()))
        menus = {k: v for stem in data["menus"] for k, v in fragment(stem).options.items()}
        builds = {build: tuple(map(fragment, stems)) for build, stems in data["builds"].items()}
        return FlavourBuilds(name, bool(data["needs_patch"]), menus, builds)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: {error}. It needs needs_patch, menus and [builds], as mainline's has."
        ) from None


@dataclass(frozen=True)
class KernelOrder:
    """Holds what the user asked for, which all the builds share. Its paths are absolute."""

    flavour: FlavourBuilds
    source: Path
    base: ConfigOptions
    output: Path
    jobs: int
    minimal: bool = False
    patch: Path | None = None
    make_variables: tuple[str, ...] = ()
    modules_command: tuple[str, ...] = ()


@dataclass(frozen=True)
class Built:
    build: str
    flavour: str
    release: str
    image: str  # the file's name in the output folder
    image_sha256: str
    compiler: str
    modules: bool


def prepare(order: KernelOrder) -> KernelOrder:
    """Check the order and apply its patch, to a copy: the user's tree is never changed."""
    if not all((order.source / name).is_file() for name in ("Makefile", "Kconfig")):
        raise InputError(
            f"{order.source} is not a Linux source tree: it has no Makefile and Kconfig. "
            "Unpack the source and name its top folder."
        )
    for path in (order.source, order.output):
        if re.search(r"[^\w/.+@-]", str(path)):
            raise InputError(
                f"{path}: the kernel's Makefiles cannot work in this path. "
                "Use one of letters, digits and ._-+@ alone."
            )
    if order.output.is_relative_to(order.source):
        raise InputError(f"{order.output} is inside the source tree. Choose a folder outside it.")
    if order.flavour.needs_patch and order.patch is None:
        raise InputError(
            f"{order.flavour.name} needs its patch, which mitigauge cannot ship. "
            "Give your licensed copy with --patch."
        )
    for build in order.flavour.builds:
        require_ours(order.output / build / ".config", "-mg-")
        require_ours(order.output / f"{build}.json", "-mg-")
    order.output.mkdir(parents=True, exist_ok=True)
    return replace(order, source=_patched(order, order.patch)) if order.patch else order


def _patched(order: KernelOrder, patch: Path) -> Path:
    identity = hashlib.sha256(bytes(order.source) + patch.read_bytes()).hexdigest()[:12]
    tree = order.output / f"source-{identity}"
    if not tree.exists():
        partial = tree.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        shutil.copytree(order.source, partial, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        command = ["patch", "-p1", "--batch", "--forward", f"--input={patch}"]
        _run(command, partial, order.output / "patch.log")
        partial.rename(tree)
    return tree


def configure(order: KernelOrder, build: str) -> ConfigOptions:
    """Write a build's .config, check it, and return its options.

    The check is needed because Kconfig silently drops an option that it cannot grant.
    """
    folder = order.output / build
    folder.mkdir(exist_ok=True)
    fragments = order.flavour.builds[build]
    asked = order.base | order.flavour.menus
    for fragment in fragments:
        asked |= fragment.options
    # Each build gets a release of its own, so that their modules can be installed side by side.
    suffix = order.base.get("CONFIG_LOCALVERSION", "").strip('"')
    asked["CONFIG_LOCALVERSION"] = f'"{suffix}-mg-{build.replace("_", "-")}"'
    asked["CONFIG_LOCALVERSION_AUTO"] = OFF
    if order.minimal:
        (folder / "asked.config").write_text(_config_text(asked), "utf-8")
        _make(order, build, f"KCONFIG_ALLCONFIG={folder / 'asked.config'}", "allnoconfig")
    else:
        (folder / ".config").write_text(_config_text(asked), "utf-8")
        _make(order, build, "olddefconfig")
    final = read_config(folder / ".config")
    faults = [fault for fragment in fragments if (fault := fragment.fault(final))]
    if faults:
        raise InputError(
            f"{folder / '.config'} is not a {build} kernel: {'; '.join(faults)}. Look the option "
            "up with / in make menuconfig, then change the base configuration or the source."
        )
    return final


def compile_build(order: KernelOrder, build: str) -> Built:
    """Compile a configured build, and put its image, .config and record in the output folder."""
    folder = order.output / build
    modular = read_config(folder / ".config").get("CONFIG_MODULES") == "y"
    _make(order, build, f"--jobs={order.jobs}", "bzImage", *(["modules"] if modular else []))
    release = (folder / "include/config/kernel.release").read_text().strip()
    if modular:
        _make(order, build, f"INSTALL_MOD_PATH={order.output}", "modules_install")
    if order.modules_command:
        told = {
            "KERNEL_BUILD": str(folder),
            "KERNEL_SOURCE": str(order.source),
            "KERNEL_RELEASE": release,
            "INSTALL_MOD_PATH": str(order.output),
        }
        _run(order.modules_command, Path.cwd(), order.output / f"{build}.log", told)
    image = order.output / f"vmlinuz-{release}"
    shutil.copyfile(folder / "arch/x86/boot/bzImage", image)
    shutil.copyfile(folder / ".config", order.output / f"config-{release}")
    checksum = hashlib.sha256(image.read_bytes()).hexdigest()
    built = Built(
        build, order.flavour.name, release, image.name, checksum, _compiler(folder), modular
    )
    (order.output / f"{build}.json").write_text(json.dumps(asdict(built), indent=1) + "\n")
    return built


def site_lines(name: str, builds: Sequence[Built], folder: Path) -> str:
    """Return the site file's tables for builds whose images are in `folder` on the nodes."""
    lines = [f"[kernel.{name}]", f"flavour = {_quoted(builds[0].flavour)}"]
    for built in builds:
        lines += [
            "",
            f"[kernel.{name}.builds.{built.build}]",
            f"# {built.compiler}",
            f"release = {_quoted(built.release)}",
            f"image = {_quoted(folder / built.image)}",
        ]
        if built.modules:
            lines.append(f"initrd = {_quoted(folder / f'initrd-{built.release}')}")
    return "\n".join(lines)


def _quoted(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False)


def _compiler(folder: Path) -> str:
    """Return the compiler's name, as the kernel itself will give it in /proc/version."""
    header = (folder / "include/generated/compile.h").read_text(errors="replace")
    match = re.search(r'LINUX_COMPILER\s+"(.*)"', header)
    return match[1].strip() if match else "unknown compiler"


def _make(order: KernelOrder, build: str, *words: str) -> None:
    command = ["make", f"O={order.output / build}", "LOCALVERSION=", *order.make_variables, *words]
    _run(command, order.source, order.output / f"{build}.log")


def _run(
    command: Sequence[str], folder: Path, log: Path, variables: Mapping[str, str] | None = None
) -> None:
    if shutil.which(command[0]) is None:
        raise InputError(f"{command[0]} is missing or not executable. Install it.")
    with log.open("ab") as file:
        start = file.tell()
        code = subprocess.call(
            command,
            cwd=folder,
            env={**os.environ, "LC_ALL": "C", **(variables or {})},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
    if code:
        said = log.read_bytes()[start:].decode(errors="replace").splitlines()
        # With parallel jobs, the error is seldom among the last lines.
        errors = [line for line in said if re.search(r"(?i)\berror\b|\*\*\*|not found", line)]
        shown = "".join(f"\n  {line}" for line in errors[:10] or said[-10:])
        raise InputError(
            f"{' '.join(command)} exited with {code}:{shown}\n"
            f"Cure that and run the command again; finished work is kept. The whole log is {log}"
        )
