"""Stages a check's programs and data where nodes can read them, once a campaign."""

import ast
import contextlib
import hashlib
import json
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from mitigauge import __version__
from mitigauge.campaign import building
from mitigauge.cluster.workspace import copy_once
from mitigauge.errors import InputError, MeasurementError
from mitigauge.node.files import write_json
from mitigauge.node.job.workload import Skipped
from mitigauge.node.schema import Values
from mitigauge.paths import DATA
from mitigauge.plan.architectures import architectures
from mitigauge.plan.checks import Check
from mitigauge.plan.folder import Folder
from mitigauge.settings.protocols import Size, size

_LOGIN_IMPORT = re.compile(r"(from|import) (reframe|mitigauge(?!\.node))\b")


def sizes_of(folder: Folder, check: Check) -> dict[str, Size]:
    """By benchmark, from the protocol and the site file."""
    site, protocol = folder.site, folder.plan.protocol
    is_own = check.file.parent != DATA / "checks"
    return {name: size(site, protocol, check.name, name, is_own) for name in check.variants}


def stage_early(folder: Folder, check: Check) -> None:
    """So that a check which cannot be staged or built is found before a node is rebooted."""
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
        if site.is_local:
            build(check, folder.work, site.modules_of(name))
        write_json(str(made / "inputs.json"), inputs)
    for architecture, nodes in _to_build_on(folder, check).items():
        if not (made / architecture).exists():
            _build_on_node(folder, check, architecture, nodes)
            (made / architecture).touch()
    return dict(json.loads((made / "inputs.json").read_bytes()))


def require_work(check: Check, variables: Values) -> None:
    for key, value in variables.items():
        least = {"warmups": 0, **check.least}.get(key, 1)
        if not isinstance(value, str) and not value >= least:
            raise InputError(
                f"{check.name} has {key} = {value}. Give at least {least}, with -S or under "
                f"[sizes.{check.name}] in the site file."
            )


def program(check: Check, work: Path, architecture: str = "") -> Path:
    """Where the nodes find it. Checks with one folder of sources share its copy."""
    source = _source(check)
    name = check.program or f"{check.file.stem}_runs.py"
    return work / f"src-{_digest(source.parent)}" / architecture / source.name / name


def built_programs(folder: Folder, check: Check) -> dict[str, str]:
    """By node, the copy beside the binaries for its architecture."""
    return {
        node: str(program(check, folder.work, architecture))
        for architecture, nodes in _to_build_on(folder, check).items()
        for node in nodes
    }


def copy_program(check: Check, work: Path, architecture: str = "") -> Path:
    source, copy = _source(check), program(check, work, architecture)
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


def _is_compiled(check: Check) -> bool:
    has_makefile = bool(check.sources) and (_source(check) / "Makefile").exists()
    return has_makefile and check.make_target is not None


def _to_build_on(folder: Folder, check: Check) -> dict[str, list[str]]:
    is_needed = _is_compiled(check) and not folder.site.is_local
    return architectures(folder) if is_needed else {}


def _make(check: Check, loads: Sequence[str]) -> str:
    # `module` is a shell function, which jobs inherit in the same way.
    steps = [f"module load {shlex.quote(name)}" for name in loads]
    return " && ".join([*steps, f"LC_ALL=C make --silent {check.make_target}"])


def _build_on_node(folder: Folder, check: Check, architecture: str, nodes: list[str]) -> None:
    place = copy_program(check, folder.work, architecture).parent
    log, loads = place / f"{check.name}.log", folder.site.modules_of(check.name)
    command = f"cd {shlex.quote(str(place))} && {{ {_make(check, loads)}; }} 2>{log.name}"
    try:
        (node,) = building.working_nodes(folder, nodes, 1)
        if building.run_in_production(folder, command, [node], f"building {check.name}"):
            raise _unbuilt(check, node, log.read_text(errors="replace") if log.exists() else "")
    except (InputError, MeasurementError) as error:
        # Many nodes have no compiler, and the shipped Makefiles ask for no particular CPU.
        if not architecture.startswith(f"{platform.machine()}-"):
            raise
        try:
            build(check, folder.work, loads, architecture)
        except InputError:
            raise error from None
        folder.log("built", f"{check.name} was built on the login node, because: {error}")


def build(check: Check, work: Path, loads: Sequence[str] = (), architecture: str = "") -> None:
    """On this machine."""
    if _is_compiled(check):
        done = subprocess.run(
            ["bash", "-c", _make(check, loads)],
            cwd=program(check, work, architecture).parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise _unbuilt(check, "this machine", done.stderr)


def _unbuilt(check: Check, where: str, errors: str) -> InputError:
    said = "\n  ".join(errors.strip().splitlines()[-20:])
    return InputError(
        f"{check.name} could not be built on {where}:\n  {said}\n  Install what is missing "
        f"(scripts/setup does), or name its module as {check.name} under [modules.load] in the "
        "site file."
    )
