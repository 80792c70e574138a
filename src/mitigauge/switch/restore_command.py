"""`mitigauge restore`: ends any campaign on a site's nodes, and runs the restore loop."""

import contextlib
import os
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.jobs.options import health, node_names
from mitigauge.jobs.watch import Observer, Watch, activity
from mitigauge.jobs.workspace import passing_workspace
from mitigauge.node.restore.order import FOLDER, Order, RestoreFolder
from mitigauge.node.slurm import names
from mitigauge.node.slurm.client import SlurmRefused
from mitigauge.node.slurm.drains import Drain
from mitigauge.node.slurm.replies import Job
from mitigauge.plan.folder import Folder, read_plan
from mitigauge.plan.planning import site_nodes
from mitigauge.settings.site import Site
from mitigauge.settings.values import expand_nodes, fold_nodes
from mitigauge.switch import restoring
from mitigauge.switch.restore_job import jobs_on


def restore(
    site: Site, site_file: str | None, only: str | None, campaign: Path | None, observer: Observer
) -> bool:
    """Whether every node is back."""
    if site.is_local:
        raise InputError(f"Site {site.name} has no [slurm] table. Reboot this machine as usual.")
    nodes = _chosen(site, only)
    folder = Folder(campaign, site, read_plan(campaign)) if campaign else None
    references = (folder.production_states("after") or folder.production_states()) if folder else {}
    command = restoring.finishing_command(site_file, campaign)
    with passing_workspace(site, campaign) as (queue, space):
        slurm = queue.slurm
        try:
            jobs = queue.retry(lambda: jobs_on(slurm, nodes))
        except (SlurmRefused, KeyboardInterrupt):
            observer.say(f"NOT VERIFIED: {fold_nodes(nodes)}\n  To finish the job, run: {command}")
            raise
        job_names = {queue.name: None} | dict.fromkeys(map(names.campaign_name, jobs))
        touched, drains = set(references), dict[str, Drain]()
        unfinished = _unfinished_campaigns(site, nodes, jobs, folder)
        for each, its in unfinished.items():
            each.stop_campaign()
            job_names |= dict.fromkeys(its.job_names)
            touched.update(its.touched)
            drains |= each.drains()
        order = restoring.make_order(space, list(job_names), touched, references)
        order.requested.extend(node for its in unfinished.values() for node in its.requested)
        loop = restoring.make_loop(queue, order, str(space.path), nodes, drains)

        def show() -> None:
            running = slurm.own_jobs(f"{queue.name}-verify").values()
            observer.show(activity(running, health(slurm), nodes))

        # The loop cancels this user's jobs again and again. An administrator may end others' too.
        with contextlib.suppress(SlurmRefused):
            slurm.cancel(job.id for job in jobs if not names.is_restore_job(job))
        with contextlib.closing(Watch([show])):
            is_back = restoring.run_and_tell(loop, observer, folder, command)
        with contextlib.suppress(SlurmRefused):
            slurm.cancel(
                job.id
                for job in jobs_on(slurm, nodes)
                if names.is_restore_job(job)
                and set(nodes).issuperset(node_names(names.nodelist_of(job)))
            )
        for each, its in unfinished.items():
            if is_back and set(nodes).issuperset(its.touched):
                each.close()
        return is_back


def _unfinished_campaigns(
    site: Site, nodes: list[str], jobs: list[Job], folder: Folder | None
) -> dict[RestoreFolder, Order]:
    """Those that have not given these nodes back."""
    paths = {job.folder for job in jobs if names.is_restore_job(job)}
    if folder:
        paths.add(str(folder.work / FOLDER))
    if site.paths.work:
        paths.update(map(str, Path(site.paths.work).glob(f"*/{FOLDER}")))
    return {
        each: order
        for each in map(RestoreFolder, set(map(os.path.realpath, paths)))
        if (order := each.order()) and not set(nodes).isdisjoint(order.touched)
    }


def _chosen(site: Site, only: str | None) -> list[str]:
    try:
        nodes = expand_nodes(only) if only else site_nodes(site)
    except ValueError as error:
        raise InputError(f"--nodes: {error}") from None
    if strangers := sorted(set(nodes) - set(site_nodes(site))):
        raise InputError(f"--nodes: {fold_nodes(strangers)} is not among {site.slurm.nodes}.")
    return nodes
