"""The folder that an administrator installs, owned by root, on every node and the controller."""

import json
from pathlib import Path
from typing import Any

from mitigauge.errors import InputError
from mitigauge.node.boot import boots, code, digest, label
from mitigauge.node.boot.digest import PROGRAMS
from mitigauge.output import require_ours
from mitigauge.settings.configurations import Configuration, bootable, displaced
from mitigauge.settings.site import Site

_LAUNCHER = "mitigauge/node/boot/launcher.py"


def write_bundle(site: Site, folder: Path | str) -> None:
    folder = Path(folder)
    files = _files(site)
    if not all((folder / name).exists() for name in ("boots.json", "features", "helper")):
        for name in (*files, digest.PACKAGE):
            require_ours(folder / name)
    for place in sorted({(folder / name).parent for name in files}):
        place.mkdir(parents=True, exist_ok=True)
        place.chmod(0o755)
    for name, content in files.items():
        # By rename, because Slurm may be running the old file at this moment.
        partial = folder / f"{name}.partial"
        partial.write_bytes(content)
        partial.chmod(0o755 if name in PROGRAMS else 0o644)
        partial.replace(folder / name)
    for name in set(digest.names_in(str(folder))) - set(files):
        (folder / name).unlink()


def bundle_digest(site: Site) -> str:
    """Given this as its argument, `inspect` reports a node whose bundle is stale."""
    return digest.of_files(_files(site))


def features(site: Site) -> list[str]:
    """Every feature that the helper may print."""
    return [*_boots(site), label.UNKNOWN]


def boots_of(site: Site) -> dict[str, boots.Boot]:
    """By feature."""
    return {name: boots.Boot(feature=name, **boot) for name, boot in _boots(site).items()}


def _files(site: Site) -> dict[str, bytes]:
    files = code.sources()
    for program, paths in (("guard", site.boot.prolog), ("expire", site.boot.resv_epilog)):
        if paths:
            files[f"{program}.next"] = "".join(f"{path}\n" for path in paths).encode()
    files["boots.json"] = json.dumps(description(site), indent=1).encode() + b"\n"
    files["features"] = "".join(f"{feature}\n" for feature in features(site)).encode()
    launcher = _first_line(site).encode() + files.pop(_LAUNCHER)
    return files | dict.fromkeys(PROGRAMS, launcher)


def _first_line(site: Site) -> str:
    python = site.paths.python
    if len(python.split()) > 1 or len(python.encode()) > 120:
        raise InputError(
            f"site {site.name}: paths.python is {python!r}, which cannot follow #! in a script. "
            "Name a Python whose path has no spaces and at most 120 characters."
        )
    # Isolated from the environment and from site-packages, and writing no bytecode as root.
    return f"#!{python} -ISB\n"


def description(site: Site) -> dict[str, Any]:
    """The contents of boots.json."""
    return {
        "format": boots.FORMAT,
        "method": site.boot.method,
        "command": list(site.boot.command),
        "reboot_command": list(site.boot.reboot_command or ["reboot"]),
        "users": list(site.boot.users),
        "slurm_bin": site.slurm.bin,
        "restore_minutes": site.limits.restore_minutes,
        "lustre": bool(site.paths.lustre_scratch),
        "revisions": _revisions(site),
        "boots": _boots(site),
    }


def _revisions(site: Site) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for row in site.microcode:
        table = {"old": int(row.old, 16), "new": int(row.new, 16)}
        if row.cpu in found:
            found[row.cpu].setdefault("others", []).append(table)
        else:
            found[row.cpu] = table
    return found


def _boots(site: Site) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {
        label.NORMAL: {
            "configuration": "production",
            "normal": True,
            "kernel": "",
            "image": None,
            "initrd": None,
            "release": None,
            "arguments": [],
            "microcode": "normal",
            "microcode_image": None,
            "weakened": False,
            "drops": [],
        }
    }
    for configuration in bootable(site):
        for feature in configuration.features:
            found.setdefault(feature, _boot(site, configuration, feature))
    return found


def _boot(site: Site, configuration: Configuration, feature: str) -> dict[str, Any]:
    new_microcode = configuration.microcode == "new"
    return {
        "configuration": configuration.name,
        "normal": False,
        "kernel": configuration.kernel,
        "image": configuration.image,
        "initrd": configuration.initrd,
        "release": configuration.expectation.get("release"),
        "arguments": [*site.boot.base_arguments, *configuration.arguments, label.PREFIX + feature],
        "microcode": configuration.microcode,
        "microcode_image": site.boot.microcode_image if new_microcode else None,
        "weakened": configuration.weakened,
        "drops": displaced(site, configuration),
    }
