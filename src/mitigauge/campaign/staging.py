"""Stages a check's programs and data where nodes can read them, once a campaign."""

import ast
import contextlib
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from mitigauge import __version__
from mitigauge.cluster.workspace import copy_once
from mitigauge.errors import InputError
from mitigauge.node.files import write_json
from mitigauge.node.job.workload import Skipped
from mitigauge.node.schema import Values
from mitigauge.plan.checks import Check
from mitigauge.plan.folder import Folder
from mitigauge.settings.protocols import Size, size

_LOGIN_IMPORT = re.compile(r"(from|import) (reframe|mitigauge(?!\.node))\b")


def sizes_of(folder: Folder, check: Check) -> dict[str, Size]:
    """By benchmark, from the protocol and the site file."""
    site, protocol = folder.site, folder.plan.protocol
    return {name: size(site, protocol, check.name, name) for name in check.variants}


def stage_early(folder: Folder, check: Check) -> None:
    """So that a check which cannot be built is found before a node is touched."""
    with contextlib.suppress(Skipped):
        stage(folder, check, sizes_of(folder, check))


def stage(folder: Folder, check: Check, sizes: dict[str, Size]) -> Values:
    """Returns the inputs of the check's program. May raise Skipped."""
    site, name = folder.site, check.name
    first, *_ = every = list(sizes.values())
    for each in every:
        require_work(check, each.variables)
    # A changed site file must take effect when the campaign is resumed.
    made = folder.work / "inputs" / f"{name}-{_digest(__version__, site, first.sizes)}"
    if not (made / "inputs.json").exists():
        made.mkdir(parents=True, exist_ok=True)
        inputs = check.inputs(site, first.sizes, made)
        copy_program(check, folder.work)
        build(check, folder.work, site.modules_of(name))
        write_json(str(made / "inputs.json"), inputs)
    return dict(json.loads((made / "inputs.json").read_bytes()))


def require_work(check: Check, variables: Values) -> None:
    for key, value in variables.items():
        least = {"warmups": 0, **check.least}.get(key, 1)
        if not isinstance(value, str) and not value >= least:
            raise InputError(
                f"{check.name} has {key} = {value}. Give at least {least}, with -S or under "
                f"[sizes.{check.name}] in the site file."
            )


def program(check: Check, work: Path) -> Path:
    """Where the nodes find it. Checks with one folder of sources share its copy."""
    source = _source(check)
    name = check.program or f"{check.file.stem}_runs.py"
    return work / f"src-{_digest(source.parent)}" / source.name / name


def copy_program(check: Check, work: Path) -> Path:
    source, copy = _source(check), program(check, work)
    if check.sources:
        copy_once(source, copy.parent)
        # A campaign keeps its binaries, but its Python follows the mitigauge that resumes it.
        for path in source.glob("*.py"):
            shutil.copyfile(path, copy.parent / path.name)
    if not check.program:
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(_for_nodes(check), encoding="utf-8")
    return copy


def _source(check: Check) -> Path:
    return check.file.parent / "src" / (check.sources or check.file.stem)


def _for_nodes(check: Check) -> str:
    """The check's file without its class, and without the imports that a node lacks.

    Their lines are left empty, so that a traceback's line numbers hold for the file itself.
    """
    text = check.file.read_text(encoding="utf-8")
    lines = text.split("\n")
    for node in ast.parse(text).body:
        if isinstance(node, ast.ClassDef) and node.name == check.name:
            first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
        elif _LOGIN_IMPORT.match(lines[node.lineno - 1]):
            first = node.lineno
        else:
            continue
        lines[first - 1 : node.end_lineno] = [""] * len(lines[first - 1 : node.end_lineno])
    return "\n".join(lines)


def _digest(*values: object) -> str:
    text = " ".join(map(str, values))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def build(check: Check, work: Path, loads: Sequence[str] = ()) -> None:
    folder, target = program(check, work).parent, check.make_target
    if target is None or not (folder / "Makefile").exists():
        return
    # `module` is a shell function, which jobs inherit in the same way.
    steps = [*(f"module load {shlex.quote(name)}" for name in loads), f"make --silent {target}"]
    done = subprocess.run(
        ["bash", "-c", " && ".join(steps)],
        cwd=folder,
        env=os.environ | {"LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        said = "\n  ".join(done.stderr.strip().splitlines()[-20:])
        raise InputError(
            f"{check.name} could not be built on this machine:\n  {said}\n  Install what is "
            f"missing (scripts/setup does), or name its module as {check.name} under "
            "[modules.load] in the site file."
        )
