"""Looks at what a plan needs of a node: its scratch folders and its bundle."""

import json
import os
import subprocess
from typing import Any, Dict, Iterator, List

from mitigauge.node.boot import digest
from mitigauge.node.finding import Finding
from mitigauge.node.schema import ExpectedBundle, Inspection, Values

_INSTALL = "Make the folder with `mitigauge site bundle`, and install it as root on every node."
_AGAIN = "Install it again: make it with `mitigauge site bundle`, and copy it to every node."


def inspect(wanted: Inspection) -> List[Finding]:
    bundle = wanted["bundle"]
    return [*_folders(wanted["folders"]), *(_bundle(bundle) if bundle else ())]


def _folders(folders: Dict[str, str]) -> Iterator[Finding]:
    for key, path in folders.items():
        if not (os.path.isdir(path) and os.access(path, os.W_OK)):
            found = f"{path} is not a folder that can be written."
            yield Finding("error", found, f"Make it, or correct paths.{key} in the site file.")


def _bundle(wanted: ExpectedBundle) -> List[Finding]:
    folder = wanted["folder"]
    if not os.path.exists(f"{folder}/boots.json"):
        return [Finding("error", f"There is no bundle in {folder}.", _INSTALL)]
    other = Finding(
        "error", f"The bundle in {folder} is from another mitigauge, or damaged.", _AGAIN
    )
    try:
        files = digest.files_in(folder)
        if digest.of_code(files) != wanted["code_digest"]:
            return [other]
        installed, features = (
            json.loads(files["boots.json"].decode("utf-8-sig")),
            wanted["features"],
        )
        if _essentials(installed, features) != _essentials(wanted["description"], features):
            found = f"The bundle in {folder} is stale: its boots or users are not the site file's."
            return [Finding("error", found, _AGAIN)]
        command = [f"{folder}/inspect", "", *features]
        printed = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE).stdout
        findings = [Finding(**each) for each in json.loads(printed.decode())]
    except (OSError, ValueError, KeyError):
        return [other]
    if digest.of_files(files) != wanted["digest"]:
        found = f"The bundle in {folder} is stale, though it has this plan's boots."
        findings.append(Finding("warning", found, _AGAIN))
    return findings


def _essentials(description: Values, features: List[str]) -> List[Any]:
    """Return the parts of boots.json that decide what a plan boots, and who may use it."""
    boots = [description["boots"].get(feature) for feature in features]
    return [boots, *(description[key] for key in ("method", "command", "reboot_command", "users"))]
