"""Reads what the login node knows: Slurm's settings, the mount table and the environment."""

import getpass
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from mitigauge.errors import InputError
from mitigauge.jobs.options import health
from mitigauge.node.boot import boots
from mitigauge.node.boot.failure import BootError
from mitigauge.node.job.scratch import mounts
from mitigauge.node.slurm.client import Slurm, setting
from mitigauge.settings.schema import BootTable, LimitsTable
from mitigauge.settings.tables import choices
from mitigauge.settings.values import expand_nodes
from mitigauge.setup.options import ADAPTORS, InitOptions

#: Enough for a verdict, and little harm done if the file is used as it is.
_NODES_TO_START_WITH = 4


class Place(NamedTuple):
    partition: str
    members: list[str]
    nodes: list[str]
    reservation: str | None


def cluster_name(config: dict[str, str]) -> str:
    return re.sub(r"[^\w-]", "_", config.get("ClusterName", "cluster"))


def place(slurm: Slurm, options: InitOptions) -> Place:
    partition, members = _partition(slurm, options.partition)
    try:
        nodes = expand_nodes(options.nodes) if options.nodes else []
    except ValueError as error:
        raise InputError(f"--nodes: {error}") from None
    reservation, reserved = _reservation(slurm, options.reservation, members, nodes)
    if options.is_guided and not options.reservation:
        # One that was only found may be for an outage of the whole machine.
        reserved = reserved[:_NODES_TO_START_WITH]
    candidates = members
    if options.is_guided and not (nodes or reserved):
        # A job must run on them now.
        known = health(slurm)
        candidates = sorted(members, key=lambda n: (known[n].is_out_of_service, known[n].is_busy))
    chosen = nodes or reserved or candidates[:_NODES_TO_START_WITH]
    return Place(partition, members, chosen, reservation)


def boot_table(config: dict[str, str], options: InitOptions) -> dict[str, object]:
    """Return the keys of [boot] that say how nodes boot. A bundle in use keeps its settings."""
    folder = _bundle_folder(config)
    method = options.method
    if not (method or folder):
        method = "warewulf" if shutil.which("wwctl") else "ssh"
    if options.sudo and method != "ssh":
        raise InputError("--sudo is for logging in to the nodes, so it needs --method ssh.")
    if method in ADAPTORS:
        sudo = ["sudo", "-n"] if options.sudo else []
        return {"method": "remote", "adaptor": method, "sudo": sudo}
    table: dict[str, object] = {"method": method or "grub", "users": [getpass.getuser()]}
    for key, name, ours in (
        ("reboot_command", "RebootProgram", "reboot"),
        ("prolog", "Prolog", "guard"),
        ("resv_epilog", "ResvEpilog", "expire"),
    ):
        words = setting(config, name).split()
        table[key] = _chained(folder, ours) if f"{folder}/{ours}" in words else words
    if folder:
        table["directory"] = folder
        installed = _installed(folder)
        if method not in (None, installed.get("method")):
            installed = {key: installed[key] for key in installed.keys() - {"method", "command"}}
        table |= installed
    return table


def boot_minutes(config: dict[str, str]) -> float:
    """Return how long a boot may take. With the bundle, Slurm gives up at its ResumeTimeout."""
    usual, seconds = LimitsTable().boot_minutes, re.match(r"\d+", setting(config, "ResumeTimeout"))
    is_ours = _bundle_folder(config) and "helpers" in setting(config, "NodeFeaturesPlugins")
    return max(1, int(seconds[0]) // 60) if seconds and is_ours else usual


def _bundle_folder(config: dict[str, str]) -> str | None:
    """Return the bundle's folder, if Slurm's settings name it."""
    for key, ours in (("RebootProgram", "reboot"), ("Prolog", "guard")):
        for path in map(Path, setting(config, key).split()):
            is_ours = (
                str(path.parent) == BootTable().directory or (path.parent / "boots.json").exists()
            )
            if path.name == ours and is_ours:
                return str(path.parent)
    return None


def _installed(folder: str) -> dict[str, object]:
    """Return the installed bundle's keys of [boot], if the login node has a copy of it."""
    try:
        bundle = boots.load(folder)
    except (BootError, OSError):
        return {}
    users = list(dict.fromkeys([*bundle.users, getpass.getuser()]))
    keys = ("method", "command", "reboot_command")
    return {key: getattr(bundle, key) for key in keys} | {"users": users}


def _chained(folder: str | None, program: str) -> list[str]:
    listing = Path(f"{folder}/{program}.next")
    return listing.read_text().splitlines() if listing.exists() else []


def modules_system() -> str:
    if "LMOD_CMD" in os.environ:
        return "lmod"
    return "tmod" if "MODULESHOME" in os.environ else "none"


def _partition(slurm: Slurm, wanted: str | None) -> tuple[str, list[str]]:
    members: dict[str, list[str]] = {}
    default = None
    for line in slurm.call("sinfo", "--noheader", "--format=%P %N").splitlines():
        name, _, nodes = line.strip().partition(" ")
        default = name[:-1] if name.endswith("*") else default
        if re.fullmatch(r"[\w.,\[\]-]+", nodes.strip()):
            members.setdefault(name.rstrip("*"), []).extend(expand_nodes(nodes))
    chosen = wanted or (default if default in members else next(iter(members), ""))
    if chosen not in members:
        raise InputError(
            f"sinfo shows no partition {chosen!r} with nodes. {choices(chosen, members)}"
        )
    return chosen, members[chosen]


def _reservation(
    slurm: Slurm, wanted: str | None, members: list[str], nodes: list[str]
) -> tuple[str | None, list[str]]:
    """Return a reservation's name and nodes.

    That is the one named, which need not exist yet, or else one of this user's that holds `nodes`.
    """
    for name, row in slurm.show("reservation").items():
        held = [] if row["Nodes"] == "(null)" else expand_nodes(row["Nodes"])
        is_ours = getpass.getuser() in row.get("Users", "").split(",")
        fits = is_ours and held and set(nodes) <= set(held) <= set(members)
        if name == wanted or (fits and not wanted):
            return name, held
    return wanted, []


def lustre() -> str | None:
    """Return a scratch folder on Lustre, if Lustre is mounted here."""
    for source, mount, kind in mounts():
        # A client's mount has a server in its source; a server's own targets do not.
        if kind == "lustre" and ":/" in source:
            own = Path(mount, getpass.getuser())
            return str(own) if own.is_dir() else mount
    return None
