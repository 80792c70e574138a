"""Gathers what `site init` needs to know of a node, beside its state."""

import os
import shutil
import sys
from typing import List

from mitigauge.node.schema import TypedDict

_PLATFORM = "/sys/devices/system/cpu/cpu0/microcode/processor_flags"


class Facts(TypedDict):
    #: Intel's platform flag; 0 where there is none to read.
    platform: int
    #: Those of the paths and programs asked for that the node has.
    has: List[str]
    #: The Python that ran this.
    python: str


def gather(names: List[str]) -> Facts:
    try:
        with open(_PLATFORM) as file:
            platform = int(file.read(), 16)
    except (OSError, ValueError):
        platform = 0
    has = [name for name in names if (os.path.isfile if "/" in name else shutil.which)(name)]
    return {"platform": platform, "has": has, "python": sys.executable}
