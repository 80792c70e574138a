"""Turns a site's settings into options for Slurm, and asks what a user and a node can do."""

import getpass
from functools import lru_cache
from typing import Literal

from mitigauge.node.slurm import replies
from mitigauge.node.slurm.client import Slurm
from mitigauge.node.slurm.replies import Node
from mitigauge.settings.site import Site
from mitigauge.settings.values import expand_nodes


@lru_cache(maxsize=4096)
def node_names(nodelist: str) -> tuple[str, ...]:
    """Expand a list of nodes. This is cached, as Slurm repeats the same ranges at every poll."""
    return () if nodelist in ("", "(null)") else tuple(expand_nodes(nodelist))


def options(site: Site) -> list[str]:
    """Return the sbatch options of every job of a site, but for reservation and constraint."""
    named = {key: getattr(site.slurm, key) for key in ("partition", "account", "qos")}
    own = [each for each in site.slurm.options if not each.startswith("--constraint")]
    return [f"--{key}={value}" for key, value in named.items() if value] + own


def access(site: Site, feature: str | None = None, is_alone: bool = True) -> list[str]:
    """Return the sbatch options of a job. `feature` is what the switch has it ask Slurm for."""
    found = options(site)
    # --exclusive grants every CPU, but only the default share of the memory.
    has_memory = any(each.startswith("--mem") and "--mem-bind" not in each for each in found)
    if is_alone and not has_memory:
        found.append("--mem=0")
    if site.slurm.reservation:
        found.append(f"--reservation={site.slurm.reservation}")
    boot = [feature] if feature else []
    if features := site.slurm.constraints + boot:
        found.append(f"--constraint={'&'.join(features)}")
    return found


def health(slurm: Slurm) -> dict[str, Node]:
    """Return every node that is in a partition. This is cheap, as sinfo folds like nodes."""
    fields = "--Format=NodeList:0|,StateComplete:0|,features_act:0|,Reason:0"
    found: dict[str, Node] = {}
    for line in slurm.call("sinfo", "--noheader", "--all", fields).splitlines():
        match [part.strip() for part in line.split("|", 3)]:
            case [nodelist, state, features, reason] if " " not in nodelist:
                states, active = replies.states(state), replies.words(features)
                for name in node_names(nodelist):
                    found[name] = Node(name, states, "" if reason == "none" else reason, active)
    return found


def admin_level(slurm: Slurm, config: dict[str, str]) -> Literal["admin", "operator", "none"]:
    """Return this user's rights. An operator may make reservations; an admin may change nodes."""
    user = getpass.getuser()
    if user in ("root", config.get("SlurmUser", "").partition("(")[0]):
        return "admin"
    shown = slurm.call("scontrol", "show", "assoc_mgr", f"users={user}", "flags=users")
    if "AdminLevel=Admin" in shown:
        return "admin"
    return "operator" if "AdminLevel=Operator" in shown else "none"
