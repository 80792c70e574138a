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
from mitigauge.campaign.architectures import architectures
from mitigauge.campaign.checks import Check
from mitigauge.errors import InputError, MeasurementError
from mitigauge.jobs.workspace import Workspace, copy_once
from mitigauge.node.files import write_json
from mitigauge.node.job.changed import (
    before_building,
    changes_only_builds,
    has_own_builds,
    shell_commands,
)
from mitigauge.node.job.workload import Skipped
from mitigauge.node.schema import Process, Values
from mitigauge.paths import DATA
from mitigauge.settings.protocols import Size, size
from mitigauge.store.folder import Folder

_LOGIN_IMPORT = re.compile(r"(from|import) (reframe|mitigauge(?!\.node))\b")


class BuildFailed(InputError):
    """make failed on a check's programs."""

    def __init__(self, check: Check, where: str, errors: str):
        lines = errors.strip().splitlines()[-20:]
        said = "\n  ".join(lines)
        super().__init__(
            f"{check.name} could not be built on {where}:\n  {said}\n  Install what is missing "
            f"(scripts/setup does), or name its module as {check.name} under [modules.load] in the "
            "site file."
        )
        #: The first of the lines that are shown, which usually gives the cause.
        self.first_line = lines[0].strip() if lines else ""


def sizes_of(folder: Folder, check: Check) -> dict[str, Size]:
    """Return the size of each of a check's benchmarks, from the protocol and the site file."""
    site, protocol = folder.site, folder.plan.protocol
    is_own = check.file.parent != DATA / "checks"
    return {name: size(site, protocol, check.name, name, is_own) for name in check.variants}


def stage_early(folder: Folder, check: Check) -> None:
    """Stage a check now, so that a fault in it is found before a node is rebooted."""
    with contextlib.suppress(Skipped):
        stage(folder, check, sizes_of(folder, check))


def stage(folder: Folder, check: Check, sizes: dict[str, Size]) -> Values:
    """Stage and build a check, and return its program's inputs. This may raise Skipped."""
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
            _build_on_node(folder, check, architecture, nodes, place=architecture)
            (made / architecture).touch()
    planned = check.variants.keys() & folder.plan.benchmarks
    for side in folder.plan.configurations:
        if side.process and any(folder.plan.has(side.label, benchmark) for benchmark in planned):
            _build_own(folder, check, side.process, made)
    return dict(json.loads((made / "inputs.json").read_bytes()))


def _build_own(folder: Folder, check: Check, process: Process, made: Path) -> None:
    """Build the binaries of a configuration that has modules or variables of its own."""
    if not _own_builds(check, process):
        return
    places = {"": []} if folder.site.is_local else architectures(folder)
    for architecture, nodes in places.items():
        place = _place(check, architecture, process)
        if (made / place).exists():
            continue
        changes = changing_a_build(folder, process, copy_program(check, folder.work, place).parent)
        try:
            if nodes:
                _build_on_node(folder, check, architecture, nodes, place, changes)
            else:
                build(check, folder.work, folder.site.modules_of(check.name), place, changes)
        except BuildFailed as error:
            if not changes_only_builds(process):
                raise
            # The usual build has worked, so this compiler or CPU lacks what the flags ask for.
            _leave_out(folder, check, process, error.first_line)
            return
        (made / place).touch()


def _leave_out(folder: Folder, check: Check, process: Process, said: str) -> None:
    plan, reason = folder.plan, f"It cannot be built with these flags: {said}"
    own = [each for each in plan.configurations if each.process == process]
    if not all(each.beside for each in own):
        raise InputError(f"{check.name} under {own[0].label}: {reason}")
    folder.save(plan.leaving_out(own, check.variants, reason))


def _own_builds(check: Check, process: Process | None) -> bool:
    """Say whether a configuration needs its own build of a check.

    Flags alone are no reason to build again a program that only helps the timed one.
    """
    if not (process and has_own_builds(process) and _is_compiled(check)):
        return False
    return check.is_built_from_source or not changes_only_builds(process)


def build_name(process: Process | None) -> str:
    """Return a name for a configuration's own builds, or "" if it uses the usual ones."""
    if not (process and has_own_builds(process)):
        return ""
    return "own-" + _digest(process["modules"], sorted(process["environment"].items()))


def _place(check: Check, architecture: str, process: Process | None) -> str:
    own = build_name(process) if _own_builds(check, process) else ""
    return "-".join(filter(None, [architecture, own]))


def require_work(check: Check, variables: Values) -> None:
    for key, value in variables.items():
        least = {"warmups": 0, **check.least}.get(key, 1)
        if not isinstance(value, str) and not value >= least:
            raise InputError(
                f"{check.name} has {key} = {value}. Give at least {least}, with -S or under "
                f"[sizes.{check.name}] in the site file."
            )


def program(check: Check, work: Path, architecture: str = "") -> Path:
    """Return where the nodes find a check's program. Checks with the same sources share a copy."""
    source = _source(check)
    name = check.program or f"{check.file.stem}_runs.py"
    return work / f"src-{_digest(source.parent)}" / architecture / source.name / name


def built_programs(folder: Folder, check: Check, process: Process | None) -> dict[str, str]:
    """Return, by node, the copy beside the binaries for its architecture and configuration."""
    here = {"": list(folder.plan.nodes)}
    return {
        node: str(program(check, folder.work, _place(check, architecture, process)))
        for architecture, nodes in (
            here if folder.site.is_local else _to_build_on(folder, check)
        ).items()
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
        copy.touch(check.file.stat().st_mode & 0o666 | 0o200)
        copy.write_text(_for_nodes(check), encoding="utf-8")
    return copy


def _source(check: Check) -> Path:
    return check.file.parent / "src" / (check.sources or check.file.stem)


def _for_nodes(check: Check) -> str:
    """Return the check's file without its class, and without the imports that a node lacks.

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


def changing_a_build(folder: Folder, process: Process, place: Path) -> list[str]:
    """Return the commands that give a build in some place a configuration's changes."""
    package = str(Workspace(folder.site, folder.work).job_package)
    return shell_commands(process) + before_building(process, package, str(place / ".compilers"))


def _make(check: Check, loads: Sequence[str], changes: Sequence[str]) -> str:
    # `module` is a shell function, which jobs inherit in the same way.
    steps = [f"module load {shlex.quote(name)}" for name in loads]
    make = f"LC_ALL=C make --silent {check.make_target}"
    if changes:
        # Only the configuration's flags reach the compiler, and never those of the user's shell.
        steps += ["unset CPPFLAGS CFLAGS LDFLAGS", *changes]
        make += ' MORE_FLAGS="$CPPFLAGS $CFLAGS $LDFLAGS"'
    return " && ".join([*steps, make])


def _build_on_node(
    folder: Folder,
    check: Check,
    architecture: str,
    nodes: list[str],
    place: str,
    changes: Sequence[str] = (),
) -> None:
    """Build a check's programs in a job, or on this machine if the node cannot."""
    copy = copy_program(check, folder.work, place).parent
    log, loads = copy / f"{check.name}.log", folder.site.modules_of(check.name)
    make = _make(check, loads, changes)
    command = f"cd {shlex.quote(str(copy))} && {{ {make}; }} 2>{log.name}"
    try:
        (node,) = building.working_nodes(folder, nodes, 1)
        if building.run_in_production(folder, command, [node], f"building {check.name}"):
            raise BuildFailed(check, node, log.read_text(errors="replace") if log.exists() else "")
    except (InputError, MeasurementError) as error:
        # Many nodes have no compiler, and the shipped Makefiles ask for no particular CPU.
        if not architecture.startswith(f"{platform.machine()}-"):
            raise
        try:
            build(check, folder.work, loads, place, changes)
        except InputError:
            raise error from None
        folder.log("built", f"{check.name} was built on the login node, because: {error}")


def build(
    check: Check,
    work: Path,
    loads: Sequence[str] = (),
    place: str = "",
    changes: Sequence[str] = (),
) -> None:
    """Build a check's programs on this machine."""
    if _is_compiled(check):
        done = subprocess.run(
            ["bash", "-c", _make(check, loads, changes)],
            cwd=program(check, work, place).parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise BuildFailed(check, "this machine", done.stderr)
