"""Finds, the day before, each thing that would fail in the window. It reboots nothing."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from mitigauge.attribution import switches
from mitigauge.attribution.nodes import why_not_attributable
from mitigauge.boot.bundle import bundle_digest, description
from mitigauge.campaign import opening
from mitigauge.campaign.driver import drive
from mitigauge.campaign.opening import Campaign
from mitigauge.cluster import readiness
from mitigauge.cluster.finding import Finding
from mitigauge.cluster.queue import Queue
from mitigauge.cluster.slurm import without_idle_reservation
from mitigauge.cluster.survey import Survey, survey
from mitigauge.cluster.watch import Observer
from mitigauge.cluster.workspace import passing_workspace
from mitigauge.errors import InputError, MitigaugeError
from mitigauge.node.schema import State
from mitigauge.plan import admission
from mitigauge.plan.draft import Wishes, booted, refuse_unsafe
from mitigauge.plan.estimate import estimate, job_seconds
from mitigauge.plan.folder import Folder
from mitigauge.report.terminal.progress import duration
from mitigauge.settings.site import DERIVED, Site
from mitigauge.settings.values import fold_nodes

#: Outside the window the nodes may be busy, and a preflight should say so rather than wait.
_QUEUE_MINUTES = 5


def preflight(wishes: Wishes, observer: Observer, trial: bool) -> list[Finding]:
    campaign = opening.begin(wishes, None, "")
    site, plan = campaign.folder.site, campaign.folder.plan
    found = [Finding("ok", f"The site file of {site.name} has no faults.")]
    try:
        refuse_unsafe(site, plan)
    except InputError as error:
        found.append(Finding("error", *str(error).split("\n  ", 1)))
    for check in campaign.checks:
        if (minutes := job_seconds(site, plan, check) / 60) > site.limits.job_minutes:
            text = f"A job of {check.name} may take {minutes:.0f} minutes, which is past its limit."
            found.append(Finding("warning", text, "Raise limits.job_minutes."))
    if not site.is_local:
        seconds = estimate(site, plan, campaign.checks).total_seconds
        found += readiness.findings(site, plan, Queue(site, "mitigauge-preflight"), seconds)
        if any(each.level == "error" and "slurmctld is" in each.cure for each in found):
            return found
        site = without_idle_reservation(site)
    limits = site.limits.model_copy(
        update={"queue_minutes": min(_QUEUE_MINUTES, site.limits.queue_minutes)}
    )
    site = site.model_copy(update={"limits": limits})
    try:
        with passing_workspace(site) as (queue, space):
            observer.stage("Looking at the nodes")
            seen = survey(queue, space, plan.nodes, None, _inspection(site))
            found += _on_nodes(campaign.folder, seen)
            if plan.attribute:
                found += _to_attribute(campaign, seen)
            if trial and seen.states:
                found += _trial(campaign, site, list(seen.states)[:2], space.path, observer)
    except MitigaugeError as error:
        found.append(Finding("error", f"No job could be tried: {error}", "Mend the rest first."))
    return found


def _inspection(site: Site) -> dict[str, Any]:
    folders = site.paths.model_dump(include={"local_scratch", "lustre_scratch"}, exclude_none=True)
    is_needed = site.reboots or not site.slurm.dedicated
    command = [f"{site.boot.directory}/inspect", bundle_digest(site)] if is_needed else []
    return {"folders": folders, "bundle": command, "description": description(site)}


def _on_nodes(folder: Folder, seen: Survey) -> Iterator[Finding]:
    """Each finding once, with all the nodes that have it."""
    nodes: dict[Finding, list[str]] = {}
    _, weakened = admission.normal_boots(folder, "", seen.states, by_hand=not folder.site.reboots)
    for node, why in (seen.silent | weakened).items():
        nodes.setdefault(Finding("error", why), []).append(node)
    for node, state in seen.states.items():
        told = [
            Finding(f["level"], f["found"], f.get("cure") or "")
            for f in seen.inspections.get(node, [])
        ]
        for finding in (*_of_state(folder, state), *told):
            nodes.setdefault(finding, []).append(node)
    for finding, names in nodes.items():
        yield finding._replace(found=f"{fold_nodes(names)}: {finding.found}")


def _to_attribute(campaign: Campaign, seen: Survey) -> Iterator[Finding]:
    folder = campaign.folder
    normal, _ = admission.normal_boots(folder, "", seen.states, by_hand=False)
    if (production := cast(State | None, next(iter(normal.values()), None))) is None:
        return
    if why := why_not_attributable(production):
        yield Finding("error", f"{fold_nodes(list(normal))}: {why}")
        return
    on = [reading for reading in switches.read(production).values() if reading.is_on]
    titles = [each.mitigation.title for each in on if each.mitigation.off]
    seconds = estimate(folder.site, folder.plan, campaign.checks, len(titles)).total_seconds
    text = f"To attribute: {', '.join(titles) or 'no single one'}. Allow {duration(seconds)}."
    yield Finding("ok", text)
    for each in on:
        subject = f"{each.mitigation.title} ({each.says})"
        if not each.is_known:
            yield Finding("warning", f"{subject} has no known switch.", "It will get no share.")
        elif "(locked)" in each.says:
            yield Finding("warning", f"{subject} is locked on.", "Its cost cannot be measured.")


def _of_state(folder: Folder, state: dict[str, Any]) -> Iterator[Finding]:
    site, cpu, revision = folder.site, state["cpu"]["signature"], state["microcode"]
    yield Finding("ok", f"Linux {state['kernel']} on CPU {cpu} with microcode {revision}.")
    wanted = [booted(site, side) for side in folder.plan.configurations]
    row = next((row for row in site.microcode if row.cpu == cpu), None)
    if row is None and any("microcode" in each.expectation for each in wanted):
        cure = f'Add a [[microcode]] table with cpu = "{cpu}".'
        yield Finding("error", "The site file has no revisions for this CPU.", cure)
    is_tried = any(each.microcode == "new" and not each.flavour for each in wanted)
    if row and revision and is_tried and site.reboots and int(revision, 16) >= int(row.new, 16):
        found = f"The normal boot has {revision} already, so {row.new} is no update."
        yield Finding("error", found, "Mend new under [[microcode]], or use an unflashed node.")
    for name, line in state["vulnerabilities"].items():
        if "(locked)" in line and name not in site.boot.locked and any(c.flavour for c in wanted):
            yield Finding("error", f"The firmware locks {name} on.", "Add it to boot.locked.")


def _trial(
    campaign: Campaign, site: Site, nodes: list[str], scratch: Path, observer: Observer
) -> Iterator[Finding]:
    """The chosen benchmarks at smoke size on the nodes as they are: the one sure test of them."""
    once = {check.name: {"runs": 1, "warmups": 0} for check in campaign.checks}
    changes: dict[str, Any] = {"sizes": once}
    if not site.is_local:
        changes["slurm"] = site.slurm.model_copy(update={"nodes": fold_nodes(nodes)})
    file = scratch / DERIVED
    file.write_text(site.model_copy(update=changes).model_dump_json(exclude_unset=True))
    wishes = Wishes(str(file), "smoke", campaign.folder.plan.benchmarks, ("as_booted",))
    trial = opening.begin(wishes, scratch / "trial", "")
    runnable = []
    trial.folder.create()
    for entry in trial.entries:
        try:
            replace(trial, entries=[entry]).supply()
            runnable.append(entry)
        except InputError as error:
            yield Finding("error", str(error))
    drive(replace(trial, entries=runnable), observer, None)
    for record in {r["check"]: r for r in trial.folder.records()}.values():
        if record["status"] == "ok":
            yield Finding("ok", f"{record['check']} runs.")
        elif record["status"] == "skipped":
            yield Finding("warning", f"{record['check']} will be skipped.", record["reason"])
        else:
            yield Finding("error", f"{record['check']} fails.", record["reason"])
