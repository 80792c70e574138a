"""Gets a check's programs and data to where nodes can read them, once a campaign."""

import hashlib
import json
import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

from mitigauge.cluster.workspace import copy_once
from mitigauge.errors import InputError
from mitigauge.harness import modules
from mitigauge.harness.catalogue import Entry
from mitigauge.node.files import write_json
from mitigauge.plan.folder import Folder
from mitigauge.settings.protocols import size


def supply(folder: Folder, entry: Entry) -> tuple[Path, dict[str, Any]]:
    """The copy of the check's program, and its inputs. May raise Skipped."""
    site, kind, name = folder.site, entry.kind, entry.check.name
    sources: Path = kind.sources()
    copy = folder.work / f"src-{_digest(str(sources))}"
    program = copy / kind.program
    # A mended site file must take effect when the campaign is resumed.
    made = folder.work / "inputs" / f"{name}-{_digest(site.model_dump_json())}"
    if not (made / "inputs.json").exists():
        copy_once(sources, copy)
        made.mkdir(parents=True, exist_ok=True)
        sizes = size(site, folder.plan.protocol, name).sizes
        # An instance that ReFrame has not set up: `mitigauge run` asks before it starts ReFrame.
        inputs = object.__new__(kind).inputs(site, sizes, made)
        if kind.make_target is not None and (program.parent / "Makefile").exists():
            _make(program.parent, kind.make_target, name, modules.of_check(site, name))
        write_json(str(made / "inputs.json"), inputs)
    return program, json.loads((made / "inputs.json").read_bytes())


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _make(folder: Path, target: str, check: str, loads: list[str]) -> None:
    command = ["make", "--silent", *filter(None, [target])]
    if loads:
        # `module` is a shell function, which jobs inherit in the same way.
        line = "".join(f"module load {shlex.quote(name)} && " for name in loads) + 'exec "$@"'
        command = ["bash", "-c", line, "bash", *command]
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        said = "\n  ".join(done.stderr.strip().splitlines()[-20:]) if done.returncode else None
    except FileNotFoundError:
        said = "make is not installed."
    if said is not None:
        raise InputError(
            f"{check} could not be built on this machine:\n  {said}\n  Install what is missing "
            f"(scripts/setup does), or name its module as {check} under [modules.load] in the "
            "site file."
        )
