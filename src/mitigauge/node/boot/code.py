"""The source files that a node needs in order to change its own boot."""

import functools
import glob
import os
from typing import Mapping

import mitigauge

_PATTERNS = (
    "__init__.py",
    "errors.py",
    "node/__init__.py",
    "node/finding.py",
    "node/boot/*.py",
    "node/slurm/*.py",
)


@functools.lru_cache(maxsize=None)
def sources() -> Mapping[str, bytes]:
    """Return each file's content by its path, which begins with the package's name.

    They are read once, so that an upgrade during a campaign cannot mix two versions.
    """
    package = os.path.dirname(mitigauge.__file__)
    found = {}
    for pattern in _PATTERNS:
        for path in glob.glob(os.path.join(glob.escape(package), pattern)):
            with open(path, "rb") as file:
                found[os.path.relpath(path, os.path.dirname(package))] = file.read()
    return found
