"""What the preflight asks of a node: its scratch folders, and the boot helper's own findings."""

import json
import os
import subprocess
from typing import Any, Dict, Iterator, List

from mitigauge.node.schema import Inspection, Values

Finding = Dict[str, str]
_INSTALL = "Make the folder with `mitigauge site bundle`, and install it as root on every node."


def inspect(wanted: Inspection) -> List[Finding]:
    return [*_folders(wanted["folders"]), *_bundle(wanted["bundle"], wanted["description"])]


def _folders(folders: Dict[str, str]) -> Iterator[Finding]:
    for key, path in folders.items():
        if not (os.path.isdir(path) and os.access(path, os.W_OK)):
            yield {
                "level": "error",
                "found": f"{path} is not a folder that can be written.",
                "cure": f"Make it, or correct paths.{key} in the site file.",
            }


def _bundle(command: List[str], wanted: Values) -> List[Finding]:
    if not command:
        return []
    folder = os.path.dirname(command[0])
    try:
        lacking = [] if os.path.exists(f"{folder}/last-resort") else _first_release(folder, wanted)
        printed = subprocess.run(
            command[:1] if lacking else command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        ).stdout
        findings: List[Finding] = json.loads(printed.decode())
    except (OSError, ValueError, KeyError):
        found = f"{command[0]} is missing, or does not run."
        return [{"level": "error", "found": found, "cure": _INSTALL}]
    return findings + lacking


def _first_release(folder: str, wanted: Values) -> List[Finding]:
    """What such a bundle lacks; nothing if it is stale anyway. Its digest cannot tell."""
    with open(f"{folder}/boots.json", encoding="utf-8-sig") as file:
        installed = json.load(file)
    if _what_it_boots(installed) != _what_it_boots(wanted):
        return []
    found = (
        f"The bundle in {folder} is from an earlier mitigauge. It works, but it has no last resort "
        "to reboot an abandoned test boot, and it does not run boot.prolog or boot.resv_epilog. "
        "On Slurm 23.02 or later, its expire leaves nodes drained until mitigauge restore is run."
    )
    return [{"level": "warning", "found": found, "cure": _INSTALL}]


def _what_it_boots(description: Values) -> List[Any]:
    keys = ("image", "initrd", "microcode_image", "weakened")
    boots = {
        feature: [sorted(boot["arguments"]), *(boot[key] for key in keys)]
        for feature, boot in description["boots"].items()
    }
    return [boots, *(description[key] for key in ("method", "command", "reboot_command", "users"))]
