"""Finds and reads a site file."""

import json
import os
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.paths import DATA
from mitigauge.settings import consistency
from mitigauge.settings.schema import FORMAT, Site
from mitigauge.settings.tables import choices, read_toml, refusal, salvage

__all__ = ["Site", "lab_folder", "load_site", "site_path"]

DERIVED = "derived-site.json"


def lab_folder() -> Path:
    """Return the folder in which the lab keeps its files, its site file among them."""
    if named := os.environ.get("MITIGAUGE_LAB"):
        return Path(named).absolute()
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "mitigauge/lab"


def site_path(name: str | Path) -> Path:
    """Find a site file by its path, or by its name in site/ here or in the installation."""
    if str(name) == "lab":
        path = lab_folder() / "site.toml"
        if not path.exists():
            raise InputError("The lab is not up. Start it with: mitigauge lab up")
        return path
    folders = [Path("site"), DATA / "site"]
    for path in [Path(name).expanduser(), *(folder / f"{name}.toml" for folder in folders)]:
        if path.is_file():
            return path.absolute()
    known = sorted({"lab", *(path.stem for folder in folders for path in folder.glob("*.toml"))})
    raise InputError(
        f"There is no site {str(name)!r}. Give a file's path, or a name in site/. "
        f"{choices(str(name), known)} To write one: mitigauge site init"
    )


def load_site(name: str | Path | None) -> Site:
    """Read and check a site file. With no name, return the site that is only this machine."""
    if not name:
        return Site()
    path = site_path(name)
    # JSON is how the preflight hands a changed site to ReFrame.
    read = json.loads(path.read_bytes()) if path.name == DERIVED else read_toml(path)
    if not read:
        raise InputError(f"{path} is empty. To write a site file: mitigauge site init")
    values = {"name": path.stem} | read
    if isinstance(values.get("format"), int) and values["format"] != FORMAT:
        raise InputError(
            f"{path} is a site file of format {values['format']}, and this mitigauge reads "
            f"format {FORMAT}. Upgrade mitigauge."
        )
    site, faults = salvage(Site, values)
    if site is not None:
        told = {fault.place[:2] for fault in faults}
        faults += [fault for fault in consistency.faults(site) if fault.place[:2] not in told]
    if faults or site is None:
        raise refusal(path, faults)
    return site
