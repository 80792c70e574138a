"""What slurmctld alone can tell about whether a campaign will run. No node is touched."""

import getpass
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from mitigauge.errors import InputError
from mitigauge.jobs.options import access
from mitigauge.jobs.queue import Queue
from mitigauge.node.finding import Finding
from mitigauge.node.slurm.client import QueueFull, Slurm, SlurmRefused, SlurmSilent
from mitigauge.node.slurm.drains import is_lost
from mitigauge.node.slurm.replies import PRODUCTION_FEATURE, Node
from mitigauge.plan.plan import Plan
from mitigauge.plan.planning import booted
from mitigauge.settings.site import Site
from mitigauge.settings.values import expand_nodes, fold_nodes
from mitigauge.switch import controller, registration
from mitigauge.switch.bundle.slurmconf import SLURM_CONFIG
from mitigauge.switch.remote import readiness as remote
from mitigauge.switch.restore_job import rival


def require(site: Site, plan: Plan, queue: Queue, seconds: float) -> list[Finding]:
    """Returns the warnings."""
    try:
        found = findings(site, plan, queue, seconds, is_starting=True)
    except SlurmSilent as error:
        found = [silence(error)]
    if errors := [each for each in found if each.level == "error"]:
        listed = "".join(f"\n  {each.found} {each.cure}" for each in errors)
        raise InputError(f"Site {site.name} is not ready, and no node was touched:{listed}")
    return [each for each in found if each.level == "warning"]


def silence(error: SlurmSilent) -> Finding:
    return Finding("error", f"{error}.", "See whether slurmctld is running.")


def findings(
    site: Site, plan: Plan, queue: Queue, seconds: float, is_starting: bool = False
) -> list[Finding]:
    """`seconds` is how long the plan will take. Raises SlurmSilent."""
    slurm = queue.slurm
    try:
        # The first call is not retried: a slurmctld that is down now should be told at once.
        slurm.nodes(plan.nodes)
        nodes = queue.settled_nodes(plan.nodes)
    except SlurmSilent:
        raise
    except SlurmRefused as error:
        said = str(error).splitlines()[-1].removeprefix("scontrol: ")
        return [Finding("error", f"Slurm says: {said}.", "Fix slurm.nodes in the site file.")]
    wanted = [booted(site, each) for each in plan.configurations]
    features = [feature for each in wanted for feature in each.features]
    reboots = bool(features) and site.reboots
    features = [PRODUCTION_FEATURE, *features] if reboots and not site.is_remote else []
    found = [*_nodes(site, nodes, features), *_reservation(site, plan, slurm, seconds, is_starting)]
    is_weakened = any(each.weakened for each in wanted) and not site.is_remote
    config, partitions = slurm.config(), slurm.show("partition")
    found += controller.findings(site, config, bool(features), is_weakened)
    found += controller.partition_findings(site, config, partitions, nodes, bool(features))
    if reboots and site.is_remote:
        found += remote.findings(site, slurm, config, nodes)
    elif reboots:
        found += controller.rights(slurm, config)
    found += registration.findings(site, config, wanted, nodes)
    if text := rival(queue, plan.nodes):
        found.append(Finding("error", text))
    # Slurm's trial fails on a node that is only booting.
    up = [node for node in nodes.values() if not (node.is_out_of_service or node.is_booting)]
    if up and not any(each.level == "error" for each in found):
        found += _trial(site, slurm, up, features)
    return found


def _nodes(site: Site, nodes: dict[str, Node], features: Sequence[str]) -> Iterator[Finding]:
    up = [node for node in nodes.values() if not is_lost(node)]
    if lost := [name for name, node in nodes.items() if is_lost(node)]:
        yield Finding(
            "warning" if up else "error",
            f"{fold_nodes(lost)} cannot take jobs: {lost[0]} is {nodes[lost[0]].condition}.",
            "Resume them, or they are left out.",
        )
    partition = site.slurm.partition
    if outside := [
        name for name, n in nodes.items() if partition and partition not in n.partitions
    ]:
        hint = "Fix slurm.partition or slurm.nodes."
        yield Finding("error", f"{fold_nodes(outside)} is not in partition {partition}.", hint)
    if lacking := [node for node in up if not node.available.issuperset(features)]:
        missing = next(each for each in features if each not in lacking[0].available)
        names = fold_nodes([node.name for node in lacking])
        yield Finding("error", f"Slurm has no feature {missing} for {names}.", SLURM_CONFIG)
    own = {feature for each in site.slurm.constraints for feature in each.split("&")}
    if unlike := [node.name for node in up if not node.available.issuperset(own)]:
        found = f"{fold_nodes(unlike)} does not meet the constraint {'&'.join(sorted(own))}."
        yield Finding("error", found, "Correct slurm.options or slurm.nodes.")
    if mixed := [n.name for n in up if sum(f.startswith("mg_") for f in n.active) > 1]:
        yield Finding(
            "error",
            f"Slurm takes several boots to be active at once on {fold_nodes(mixed)}.",
            "Take the mg_ features out of Features= in slurm.conf, and restart slurmd.",
        )
    if up:
        yield Finding("ok", f"Slurm has {fold_nodes([node.name for node in up])} up.")


def _reservation(
    site: Site, plan: Plan, slurm: Slurm, seconds: float, is_starting: bool
) -> Iterator[Finding]:
    if not (name := site.slurm.reservation):
        return
    if not (row := slurm.show("reservation").get(name)):
        yield Finding(
            "error",
            f"There is no reservation {name}, or it has ended.",
            f"Make it: scontrol create reservation ReservationName={name} StartTime=now "
            f"Duration=8:00:00 Nodes={site.slurm.nodes} Users={getpass.getuser()}",
        )
        return
    now = datetime.now()
    held = expand_nodes(row["Nodes"]) if row["Nodes"] != "(null)" else []
    if outside := sorted(set(plan.nodes) - set(held)):
        hint = "Add them to it, or take them out of slurm.nodes."
        yield Finding("error", f"Reservation {name} does not hold {fold_nodes(outside)}.", hint)
    if "MAGNETIC" in row.get("Flags", "") or _others(site, row):
        yield Finding(
            "warning",
            f"Reservation {name} admits more than the users who may boot its nodes.",
            "Give it Users= alone, with no accounts, groups or MAGNETIC flag.",
        )
    start, end = (datetime.fromtimestamp(int(row[key])) for key in ("StartTime", "EndTime"))
    if start > now:
        # Fine for a preflight the day before; a campaign's jobs would only wait.
        level = "error" if is_starting else "warning"
        yield Finding(level, f"Reservation {name} starts at {start}.", "Run the campaign then.")
    if (needed := max(start, now) + timedelta(seconds=seconds)) > end:
        # The estimate is generous, and in the window some rounds are better than none.
        yield Finding(
            "warning" if is_starting else "error",
            f"Reservation {name} ends at {end}, and the plan may take until {needed:%F %R}.",
            "Extend it, or use fewer --boots, a smaller --protocol, or --deadline.",
        )
    else:
        yield Finding("ok", f"Reservation {name} lasts until {end}.")


def _others(site: Site, row: dict[str, str]) -> bool:
    users = set(row.get("Users", "").split(",")) - {"(null)", "root", getpass.getuser()}
    wider = (row.get(key, "(null)") != "(null)" for key in ("Accounts", "Groups"))
    return bool(users - set(site.boot.users)) or (row.get("Users") == "(null)" and any(wider))


def _trial(site: Site, slurm: Slurm, up: list[Node], features: Sequence[str]) -> Iterator[Finding]:
    """Slurm's own word on the account, QOS, reservation, time limit and AllowUserBoot."""
    job = [f"--nodelist={up[0].name}", f"--time={round(site.limits.job_minutes) or 1}"]
    job += access(site, features[-1] if features else None)
    try:
        slurm.call("sbatch", "--test-only", *job, "--exclusive", "--wrap=true")
    except QueueFull:
        yield Finding("warning", "This user's jobs are at MaxSubmitJobs.", "Two must fit.")
    except SlurmRefused as error:
        yield Finding(
            "error",
            f"Slurm would refuse the jobs: {str(error).splitlines()[-1].split(': ', 1)[-1]}.",
            "Check [slurm] and limits.job_minutes in the site file, and that "
            f"{getpass.getuser()} is in AllowUserBoot in helpers.conf.",
        )
    else:
        yield Finding("ok", "Slurm accepts a job with the site's options.")
