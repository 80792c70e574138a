"""Drafts a site file from what Slurm and the mount table say."""

import getpass
import json
import os
import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from mitigauge.cluster.controller import setting
from mitigauge.errors import InputError
from mitigauge.node.job.scratch import mounts
from mitigauge.settings.tables import choices
from mitigauge.settings.values import expand_nodes, fold_nodes
from mitigauge.slurm.client import Slurm

#: Enough for a verdict, and little harm done if the file is used as it is.
_NODES_TO_START_WITH = 4


def draft_site(partition: str | None, nodes: str | None) -> tuple[str, str]:
    """The cluster's name, and the text of its site file."""
    slurm = Slurm(None)
    config, user = slurm.config(), getpass.getuser()
    partition, members = _partition(slurm, partition)
    reservation = _reservation(slurm, user, members)
    if nodes:
        try:
            chosen = expand_nodes(nodes)
        except ValueError as error:
            raise InputError(f"--nodes: {error}") from None
    else:
        chosen = (
            expand_nodes(reservation["Nodes"]) if reservation else members[:_NODES_TO_START_WITH]
        )
    name = re.sub(r"[^\w-]", "_", config.get("ClusterName", "cluster"))
    templates = Environment(
        loader=PackageLoader("mitigauge.cluster", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        # A JSON string or list of strings is also one in TOML.
        finalize=lambda value: json.dumps(value, ensure_ascii=False),
    )
    return name, templates.get_template("site.toml.j2").render(
        name=name,
        partition=partition,
        members=fold_nodes(members),
        nodes=fold_nodes(chosen),
        reservation=reservation.get("ReservationName"),
        needs_account="associations" in config.get("AccountingStorageEnforce", ""),
        flavour=config.get("MpiDefault", "").replace("(null)", "").replace("none", ""),
        modules="lmod"
        if "LMOD_CMD" in os.environ
        else "tmod"
        if "MODULESHOME" in os.environ
        else "none",
        lustre=_lustre(user),
        local=config.get("TmpFS", "/tmp"),
        users=[user],
        reboot_command=_own_programs(config, "RebootProgram", "reboot"),
        prolog=_own_programs(config, "Prolog", "guard"),
        resv_epilog=_own_programs(config, "ResvEpilog", "expire"),
    )


def _own_programs(config: dict[str, str], key: str, ours: str) -> list[str]:
    """The site's value of a setting that the bundle takes over, unless it has already."""
    words = setting(config, key).split()
    is_ours = any(Path(w).name == ours and Path(w).with_name("boots.json").exists() for w in words)
    return [] if is_ours or f"/etc/mitigauge/{ours}" in words else words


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


def _reservation(slurm: Slurm, user: str, members: list[str]) -> dict[str, str]:
    for row in slurm.show("reservation").values():
        is_ours = user in row.get("Users", "").split(",") and row["Nodes"] != "(null)"
        if is_ours and set(expand_nodes(row["Nodes"])) <= set(members):
            return row
    return {}


def _lustre(user: str) -> str | None:
    """A client's mount has a server in its source; a server's own targets do not."""
    for source, mount, kind in mounts():
        if kind == "lustre" and ":/" in source:
            own = Path(mount, user)
            return str(own) if own.is_dir() else mount
    return None
