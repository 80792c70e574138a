"""Writes the folder that root installs on every node and on the controller."""

import json
from collections.abc import Sequence
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.node.boot import code, digest, label
from mitigauge.node.boot.digest import PROGRAMS
from mitigauge.node.files import write_whole
from mitigauge.node.schema import ExpectedBundle
from mitigauge.output import require_ours
from mitigauge.settings.configurations import Configuration
from mitigauge.settings.site import Site
from mitigauge.switch.boots import boots_of, description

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
        write_whole(str(folder / name), content, 0o755 if name in PROGRAMS else 0o644)
    for name in set(digest.names_in(str(folder))) - set(files):
        (folder / name).unlink()


def expected_bundle(site: Site, boots: Sequence[Configuration]) -> ExpectedBundle:
    """Return what a job compares an installed bundle with, for a plan that has these boots."""
    files = _files(site)
    return ExpectedBundle(
        folder=site.boot.directory,
        code_digest=digest.of_code(files),
        digest=digest.of_files(files),
        description=description(site),
        features=[feature for each in boots for feature in each.features],
    )


def features(site: Site) -> list[str]:
    """Return every feature that the helper may print."""
    return [*boots_of(site), label.UNKNOWN]


def _files(site: Site) -> dict[str, bytes]:
    files = dict(code.sources())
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
