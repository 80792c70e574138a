"""Finds the records that wait in a site's `paths.work`, because their campaign died."""

import os
import tomllib
from pathlib import Path

from mitigauge.store.documents import read_bytes
from mitigauge.text import decode


def work_records(folder: Path, campaign: str) -> Path | None:
    """The folder where the nodes wrote, if the campaign's copy of its site file names one."""
    try:
        site = tomllib.loads(decode(read_bytes(folder / "site.toml")))
        found = Path(os.path.expanduser(site["paths"]["work"]), campaign, "records")
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return found if os.path.isdir(found) and os.access(found, os.R_OK) else None
