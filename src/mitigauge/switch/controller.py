"""Holds the running slurmctld's configuration against what a campaign relies on."""

import getpass
import json
import re
from collections.abc import Iterator, Mapping

from mitigauge.node.finding import Finding
from mitigauge.node.slurm.client import Slurm
from mitigauge.node.slurm.replies import Node
from mitigauge.settings.site import Site
from mitigauge.switch.bundle.slurmconf import SLURM_CONFIG

_NEVER = ("", "NONE", "INFINITE", "GLOBAL", "-1")


def findings(
    site: Site, config: dict[str, str], reboots: bool, is_weakened: bool
) -> Iterator[Finding]:
    accounting = "with" if "slurmdbd" in config.get("AccountingStorageType", "") else "without"
    yield Finding("ok", f"Slurm {config.get('SLURM_VERSION', '')} answers, {accounting} slurmdbd.")
    if reboots:
        yield from _booting(site, config)
    if is_weakened and not site.slurm.dedicated:
        yield from _guard(site, config)


def is_privileged(slurm: Slurm, config: dict[str, str]) -> bool:
    """Whether this user may change nodes."""
    user = getpass.getuser()
    if user in ("root", config.get("SlurmUser", "").partition("(")[0]):
        return True
    shown = slurm.call("scontrol", "show", "assoc_mgr", f"users={user}", "flags=users")
    return "AdminLevel=Admin" in shown


def rights(slurm: Slurm, config: dict[str, str]) -> Iterator[Finding]:
    if not is_privileged(slurm, config):
        yield Finding(
            "warning",
            f"{getpass.getuser()} may not change nodes, so a node that is drained or down in a "
            "test boot needs an administrator. mitigauge will print the commands.",
            "AdminLevel=Admin gives that right.",
        )


def setting(config: dict[str, str], key: str) -> str:
    """Newer Slurm lists several of some, as Prolog[0] and Prolog[1]."""
    found = [value for name, value in config.items() if name.partition("[")[0] == key]
    return " ".join(value for value in found if value != "(null)")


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
    if setting(config, "SuspendTime") not in _NEVER:
        yield from _power_saving(config, "SuspendTime")
    program, ours = setting(config, "RebootProgram"), f"{site.boot.directory}/reboot"
    if not program:
        yield Finding("error", "slurm.conf has no RebootProgram.", SLURM_CONFIG)
    elif ours not in program:
        hint = _beside(ours, "reboot_command", program.split())
        yield Finding("warning", f"RebootProgram is {program}.", hint)
    resume = re.match(r"\d+", setting(config, "ResumeTimeout"))
    if resume and int(resume[0]) < min(65533, site.limits.boot_minutes * 60):
        found = f"ResumeTimeout is {resume[0]} s, less than limits.boot_minutes."
        yield Finding("error", found, SLURM_CONFIG)


def _beside(ours: str, key: str, theirs: list[str]) -> str:
    return (
        f"Unless it runs {ours} itself, set boot.{key} = {json.dumps(theirs)} in the site file, so "
        f"that the bundle runs it. Install the bundle again. {SLURM_CONFIG}"
    )


def _power_saving(config: dict[str, str], what: str) -> Iterator[Finding]:
    if not (setting(config, "ResumeProgram") and setting(config, "SuspendProgram")):
        return
    if config.get("SLURM_VERSION", "") < "26":
        yield Finding(
            "error",
            f"{what} switches power saving on, and this Slurm then reboots through ResumeProgram, "
            "not the boot helper.",
            'Switch power saving off for the window, or set boot.method = "manual".',
        )
    else:
        yield Finding(
            "warning",
            f"{what} switches power saving on, and a job may not wake a node that is powered down.",
            "Add the nodes to SuspendExcNodes for the window.",
        )


def partition_findings(
    site: Site,
    config: dict[str, str],
    partitions: Mapping[str, dict[str, str]],
    nodes: Mapping[str, Node],
    reboots: bool,
) -> Iterator[Finding]:
    """A partition's own settings override slurm.conf's, for every node that is in it."""
    holding = {name for node in nodes.values() for name in node.partitions}
    for name, row in partitions.items():
        # Any partition's SuspendTime switches power saving on for the whole cluster.
        if reboots and row.get("SuspendTime", "") not in _NEVER:
            yield from _power_saving(config, f"SuspendTime of partition {name}")
        seconds = row.get("ResumeTimeout", "")
        is_short = seconds.isdigit() and int(seconds) < min(65533, site.limits.boot_minutes * 60)
        if reboots and name in holding and is_short:
            found = f"ResumeTimeout of partition {name} is {seconds} s, below limits.boot_minutes."
            yield Finding("error", found, "Raise it in slurm.conf, or lower limits.boot_minutes.")
        is_used = name == site.slurm.partition or (
            not site.slurm.partition and row.get("Default") == "YES"
        )
        sharing = row.get("OverSubscribe", "")
        is_private = site.slurm.reservation or site.slurm.dedicated
        if is_used and sharing.startswith("FORCE") and sharing != "FORCE:1" and not is_private:
            yield Finding(
                "error",
                f"Partition {name} has OverSubscribe={sharing}, which overrides --exclusive, so "
                "other users' jobs could run beside a benchmark.",
                "Set slurm.reservation, or use another partition.",
            )


def _guard(site: Site, config: dict[str, str]) -> Iterator[Finding]:
    hooks = (("Prolog", "guard", "prolog"), ("ResvEpilog", "expire", "resv_epilog"))
    for key, program, site_key in hooks[: 1 + site.reboots]:
        path, value = f"{site.boot.directory}/{program}", setting(config, key)
        if not value:
            found = f"slurm.conf has no {key}, so nothing guards a reservation that expires first."
            yield Finding("error" if site.reboots else "warning", found, SLURM_CONFIG)
        elif path not in value:
            yield Finding("warning", f"{key} is {value}.", _beside(path, site_key, value.split()))
    if "DeferBatch" not in setting(config, "PrologFlags"):
        found = "PrologFlags lacks DeferBatch: a job can start before the guard has refused it."
        yield Finding("warning", found, SLURM_CONFIG)
