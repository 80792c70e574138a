"""Holds the running slurmctld's settings against what the bundle relies on."""

import getpass
import json
import re
from collections.abc import Iterator, Sequence

from mitigauge.node.finding import Finding
from mitigauge.node.slurm.client import setting
from mitigauge.node.slurm.drains import is_lost
from mitigauge.node.slurm.replies import FEATURE_PREFIX
from mitigauge.settings.site import Site
from mitigauge.settings.values import fold_nodes
from mitigauge.switch.bundle.slurmconf import SLURM_CONFIG, boot_seconds
from mitigauge.switch.interface import Cluster


def findings(site: Site, cluster: Cluster, features: Sequence[str]) -> Iterator[Finding]:
    """Yield what would keep Slurm from booting these features safely."""
    yield from _features(cluster, features)
    yield from _booting(site, cluster.config)
    yield from _timeouts(site, cluster)
    yield from _power_saving(cluster)
    if not site.slurm.dedicated:
        yield from guard(site, cluster.config)
        yield from _hook(site, cluster.config, "ResvEpilog", "expire", "warning")
    if not cluster.is_admin:
        yield Finding(
            "warning",
            f"{getpass.getuser()} may not change nodes, so a node that is drained or down in a "
            "test boot needs an administrator. mitigauge will print the commands.",
            "AdminLevel=Admin gives that right.",
        )


def guard(site: Site, config: dict[str, str]) -> Iterator[Finding]:
    """Yield what would let another user's job start on a test boot after its reservation."""
    yield from _hook(site, config, "Prolog", "guard", "error")
    if "DeferBatch" not in setting(config, "PrologFlags"):
        found = "PrologFlags lacks DeferBatch: a job can start before the guard has refused it."
        yield Finding("error", found, SLURM_CONFIG)


def _hook(
    site: Site, config: dict[str, str], key: str, program: str, level: str
) -> Iterator[Finding]:
    """`level` is for a hook that runs another program. One that runs none is an error."""
    path, programs = f"{site.boot.directory}/{program}", setting(config, key).split()
    if not programs:
        found = f"slurm.conf has no {key}, so nothing guards a reservation that expires first."
        yield Finding("error", found, SLURM_CONFIG)
    elif path not in programs:
        site_key = {"Prolog": "prolog", "ResvEpilog": "resv_epilog"}[key]
        found = f"{key} is {' '.join(programs)}, and not the bundle's {path}."
        yield Finding(level, found, _beside(site_key, programs))


def _beside(key: str, theirs: list[str]) -> str:
    return (
        f"Set boot.{key} = {json.dumps(theirs)} in the site file, so that the bundle runs it. "
        f"Install the bundle again. {SLURM_CONFIG}"
    )


def _features(cluster: Cluster, features: Sequence[str]) -> Iterator[Finding]:
    up = [node for node in cluster.nodes.values() if not is_lost(node)]
    if lacking := [node for node in up if not node.available.issuperset(features)]:
        missing = next(each for each in features if each not in lacking[0].available)
        names = fold_nodes([node.name for node in lacking])
        yield Finding("error", f"Slurm has no feature {missing} for {names}.", SLURM_CONFIG)
    if mixed := [n.name for n in up if sum(f.startswith(FEATURE_PREFIX) for f in n.active) > 1]:
        yield Finding(
            "error",
            f"Slurm takes several boots to be active at once on {fold_nodes(mixed)}.",
            "Take the mg_ features out of Features= in slurm.conf, and restart slurmd.",
        )


def _booting(site: Site, config: dict[str, str]) -> Iterator[Finding]:
    if "helpers" not in setting(config, "NodeFeaturesPlugins"):
        yield Finding("error", "NodeFeaturesPlugins lacks node_features/helpers.", SLURM_CONFIG)
    elif setting(config, "AllowUserBoot") in ("", "ALL"):
        found = "helpers.conf has no AllowUserBoot: any user can boot a node with mitigations off."
        yield Finding("error", found, SLURM_CONFIG)
    if "reboot_from_controller" in setting(config, "SlurmctldParameters"):
        yield Finding(
            "error",
            "With reboot_from_controller, Slurm would run the reboot program on the controller.",
            'Take it out of SlurmctldParameters, or set boot.method = "manual".',
        )
    program, ours = setting(config, "RebootProgram"), f"{site.boot.directory}/reboot"
    if not program:
        yield Finding("error", "slurm.conf has no RebootProgram.", SLURM_CONFIG)
    elif ours not in program:
        cure = f"Unless it runs {ours} itself: {_beside('reboot_command', program.split())}"
        yield Finding("warning", f"RebootProgram is {program}.", cure)


def _timeouts(site: Site, cluster: Cluster) -> Iterator[Finding]:
    resume = re.match(r"\d+", setting(cluster.config, "ResumeTimeout"))
    if resume and int(resume[0]) < boot_seconds(site):
        found = f"ResumeTimeout is {resume[0]} s, less than limits.boot_minutes."
        yield Finding("error", found, SLURM_CONFIG)
    # A partition's own setting overrides slurm.conf's, for every node that is in it.
    holding = {name for node in cluster.nodes.values() for name in node.partitions}
    for name, row in cluster.partitions.items():
        seconds = row.get("ResumeTimeout", "")
        if name in holding and seconds.isdigit() and int(seconds) < boot_seconds(site):
            found = f"ResumeTimeout of partition {name} is {seconds} s, below limits.boot_minutes."
            yield Finding("error", found, "Raise it in slurm.conf, or lower limits.boot_minutes.")


def _power_saving(cluster: Cluster) -> Iterator[Finding]:
    for what in cluster.power_saving():
        if cluster.config.get("SLURM_VERSION", "") < "26":
            yield Finding(
                "error",
                f"{what} switches power saving on, and this Slurm then reboots through "
                "ResumeProgram, not the boot helper.",
                'Switch power saving off for the window, or set boot.method = "remote".',
            )
        else:
            yield Finding(
                "warning",
                f"{what} switches power saving on, and a job may not wake a node that is off.",
                "Add the nodes to SuspendExcNodes for the window.",
            )
