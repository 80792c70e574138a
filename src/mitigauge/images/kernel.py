"""Configures and compiles one build of a kernel, outside its source tree."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.images import kconfig
from mitigauge.images.flavour import Flavour
from mitigauge.output import require_ours


@dataclass(frozen=True)
class Order:
    """What all the builds share. Paths are absolute."""

    flavour: Flavour
    source: Path
    base: kconfig.Options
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


def prepare(order: Order) -> Order:
    """Checks the order and applies its patch, to a copy: the user's tree is never changed."""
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


def _patched(order: Order, patch: Path) -> Path:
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


def configure(order: Order, build: str) -> kconfig.Options:
    """The build's final .config, checked: Kconfig drops what it cannot grant without a word."""
    folder = order.output / build
    folder.mkdir(exist_ok=True)
    fragments = order.flavour.builds[build]
    asked = order.base | order.flavour.menus
    for fragment in fragments:
        asked |= fragment.options
    # Each build gets a release of its own, so that their modules can be installed side by side.
    suffix = order.base.get("CONFIG_LOCALVERSION", "").strip('"')
    asked["CONFIG_LOCALVERSION"] = f'"{suffix}-mg-{build.replace("_", "-")}"'
    asked["CONFIG_LOCALVERSION_AUTO"] = kconfig.OFF
    if order.minimal:
        (folder / "asked.config").write_text(kconfig.text(asked), "utf-8")
        _make(order, build, f"KCONFIG_ALLCONFIG={folder / 'asked.config'}", "allnoconfig")
    else:
        (folder / ".config").write_text(kconfig.text(asked), "utf-8")
        _make(order, build, "olddefconfig")
    final = kconfig.read(folder / ".config")
    faults = [fault for fragment in fragments if (fault := fragment.fault(final))]
    if faults:
        raise InputError(
            f"{folder / '.config'} is not a {build} kernel: {'; '.join(faults)}. Look the option "
            "up with / in make menuconfig, then change the base configuration or the source."
        )
    return final


def compile_build(order: Order, build: str) -> Built:
    """Compiles a configured build, and puts its image, .config and record in the output folder."""
    folder = order.output / build
    modular = kconfig.read(folder / ".config").get("CONFIG_MODULES") == "y"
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
    """The site file's tables for these builds, once their images are in `folder` on the nodes."""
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
    """As the kernel itself will give it in /proc/version."""
    header = (folder / "include/generated/compile.h").read_text(errors="replace")
    match = re.search(r'LINUX_COMPILER\s+"(.*)"', header)
    return match[1].strip() if match else "unknown compiler"


def _make(order: Order, build: str, *words: str) -> None:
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
