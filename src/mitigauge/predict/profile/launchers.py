"""Has srun or Open MPI's mpirun start every rank under a profiler of its own."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import mitigauge
from mitigauge.errors import InputError
from mitigauge.node.files import write_json
from mitigauge.node.profile.rank import ProfileOptions

_FORK_AGENT = "OMPI_MCA_orte_fork_agent"
#: With these, srun's program is not simply a word that the nodes run.
_OTHER_PROGRAMS = ("--multi-prog", "--bcast", "--container")
_HINT = "Put mitigauge after srun's options: srun OPTIONS mitigauge profile -- PROGRAM"


@dataclass(frozen=True)
class AgentLaunch:
    command: list[str]
    #: How the variables begin that tell each rank its place.
    prefix: str


def with_agent(command: list[str], folder: str) -> AgentLaunch | None:
    """Return the launcher's command with a profiler before each rank's program.

    It is None for a launcher that cannot be told so. Its own processes are then counted.
    """
    agent = ["/bin/sh", os.path.join(folder, "agent.sh")]
    if not shutil.which(command[0]):
        return None
    if os.path.basename(command[0]) == "srun":
        at = srun_program(command, _said(command[0], "--help"))
        return AgentLaunch([*command[:at], *agent, *command[at:]], "SLURM_")
    # Open MPI splits the agent's command at spaces. Version 5 has another runtime.
    known = re.search(r"\((Open MPI|OpenRTE)\) [2-4]\.", _said(command[0], "--version"))
    if not known or " " in folder or _FORK_AGENT in os.environ or "orte_fork_agent" in command:
        return None
    return AgentLaunch(
        [command[0], "--mca", "orte_fork_agent", " ".join(agent), *command[1:]], "OMPI_"
    )


def srun_program(command: list[str], usage: str) -> int:
    """Return the position of srun's program. Its own --help tells which options take a value."""
    options = re.findall(r"^ +(?:-(\w),? +)?(--[\w-]+)(=?)", usage, re.MULTILINE)
    letters = {letter for letter, _, value in options if letter and value}
    takes_value = {name: bool(value) for _, name, value in options}
    at = 1
    while at < len(command) and (word := command[at]).startswith("-"):
        at += 1
        if word == "--":
            break
        if word.partition("=")[0] in _OTHER_PROGRAMS:
            raise InputError(f"The ranks cannot be counted from outside with {word}. {_HINT}")
        if word.startswith("--"):
            meant = (
                [word] if word in takes_value else [n for n in takes_value if n.startswith(word)]
            )
            needs_value = any(takes_value[name] for name in meant)
        else:
            needs_value = next((i for i, c in enumerate(word) if c in letters), 0) == len(word) - 1
        if needs_value:
            at += 1
    program = command[at] if at < len(command) else ""
    if ":" in command[at:]:
        raise InputError(f"A step of several parts (:) cannot be counted from outside. {_HINT}")
    if not (shutil.which(program) or os.path.isfile(program) or "/" in program):
        raise InputError(f"srun's program seems to be {program!r}, which is not found. {_HINT}")
    return at


@contextmanager
def installed(folder: str, launch: AgentLaunch, options: ProfileOptions) -> Iterator[None]:
    """Copy the profiler to a shared folder for as long as the launch runs.

    The nodes may have none of the login node's packages.
    """
    package, target = Path(mitigauge.__file__).parent, Path(folder)
    source = package / "node" / "profile"
    target.mkdir()
    try:
        for path in (*package.glob("*.py"), *package.glob("node/**/*.py")):
            copy = target / path.relative_to(package.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        shutil.copyfile(source / "agent.py", target / "__main__.py")
        shutil.copyfile(source / "agent.sh", target / "agent.sh")
        (target / "python").symlink_to(os.path.realpath(sys.executable))
        write_json(str(target / "launch.json"), options._asdict() | {"prefix": launch.prefix})
        yield
    finally:
        shutil.rmtree(target, ignore_errors=True)


def _said(*command: str) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return done.stdout.decode(errors="replace")
