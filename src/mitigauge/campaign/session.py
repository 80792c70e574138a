"""Holds a campaign's folder and nodes, and gives the nodes back verified.

`mitigauge run` and the bare `reframe` command each open one session. They differ only in how many
rounds they plan, and in who starts ReFrame.
"""

import contextlib
import json
import signal
import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from types import TracebackType

from mitigauge.campaign import news, readiness
from mitigauge.campaign.opening import Campaign
from mitigauge.errors import InputError, MeasurementError, MitigaugeError
from mitigauge.jobs.queue import Queue
from mitigauge.jobs.states import Readings, read_states
from mitigauge.jobs.watch import Observer, Watch, activity, attend
from mitigauge.jobs.workspace import Workspace
from mitigauge.node.restore.order import FOLDER, Order, RestoreFolder
from mitigauge.node.schema import State
from mitigauge.node.slurm.drains import ForeignDrains
from mitigauge.node.slurm.replies import PRODUCTION_FEATURE
from mitigauge.plan import admission
from mitigauge.plan.folder import Folder, explaining_no_room
from mitigauge.plan.layout import Cell
from mitigauge.plan.lock import CampaignLock
from mitigauge.plan.outline import cells
from mitigauge.plan.planning import refuse_unsafe
from mitigauge.plan.step import BootStep, steps_beside
from mitigauge.settings.values import fold_nodes
from mitigauge.switch import restoring
from mitigauge.switch.bundle.files import boots_of
from mitigauge.switch.remote.adaptors import adaptor_of
from mitigauge.switch.remote.reboots import Reboot
from mitigauge.switch.remote.watchdog import Watchdog
from mitigauge.switch.restore_job import RestoreJob


def queue_of(folder: Folder) -> Queue:
    return Queue(folder.site, f"mitigauge-{folder.plan.id}")


class Session:
    """Entering takes the folder; `take_nodes` takes the nodes; leaving gives back both."""

    def __init__(self, campaign: Campaign, observer: Observer, seconds: float = 0):
        """`seconds` is how long the session may take, where that is known."""
        self.campaign, self.observer, self._seconds = campaign, observer, seconds
        self.folder = folder = campaign.folder
        self.queue, self.space = queue_of(folder), Workspace(folder.site, folder.work)
        self.found = Readings()
        #: False once a node could not be brought back to production.
        self.is_restored = True
        self._restore_folder = RestoreFolder(str(folder.work / FOLDER))
        self._restore_job: RestoreJob | None = None
        self._drains = ForeignDrains(self._restore_folder.drains())
        self._is_leaving = False
        self._held = contextlib.ExitStack()
        self._told: set[str] = set()
        #: What was begun, by round and configuration.
        self._expected: dict[tuple[int, str], set[Cell]] = defaultdict(set)

    def __enter__(self) -> "Session":
        folder = self.folder
        refuse_unsafe(folder.site, folder.plan)
        with contextlib.ExitStack() as held:
            held.enter_context(explaining_no_room(folder.path))
            # A second mitigauge should hear of the first; a refused new campaign leaves no folder.
            lock = self._lock(held) if folder.path.exists() else None
            if not folder.site.is_local:
                for each in readiness.require(folder.site, folder.plan, self.queue, self._seconds):
                    self.observer.say(f"Warning: {each.found} {each.cure}")
            lock = lock or self._lock(held)
            folder.create()
            folder.require_space()
            self.space.install()
            self._told = {record.id for record in folder.records()}
            if not folder.is_manual:
                order = self._order(folder.production_states("after") or folder.production_states())
                self._restore_job = RestoreJob(
                    self.queue, self._restore_folder, order, folder.plan.nodes, self.observer.say
                )
                self._restore_job.start()
                if folder.site.is_remote:
                    site_file = self.campaign.site_file or ""
                    self._restore_job.watchdog = Watchdog(
                        self._restore_folder, site_file, folder.path
                    )
            # With no Slurm this is the machine being measured, and nothing may wake on it.
            if not folder.site.is_local:
                chores = [lock.refresh, self._obey_stop, self._postpone, self._show, self._tell]
                held.enter_context(contextlib.closing(Watch(chores)))
            self._held = held.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        try:
            if self._restore_job:
                self._restore(self._restore_job)
            elif not self.folder.site.is_local:
                self.queue.cancel(self.queue.unfinished())
            self.tell_news()
        finally:
            self._held.__exit__(kind, error, trace)

    def take_nodes(self) -> None:
        """Learns each node's production boot, to which it will be restored."""
        folder, side, manual = self.folder, self.campaign.side, self.folder.is_manual
        production = folder.production_states(side)
        if not folder.site.is_local and (earlier := self.queue.unfinished()):
            self.observer.stage(f"Waiting for {len(earlier)} jobs that were submitted earlier")
            self.queue.wait(earlier)
        if unknown := [node for node in folder.plan.nodes if manual or node not in production]:
            self.observer.stage("Reading the state of the nodes")
            self.found = read_states(
                self.queue, self.space, unknown, None if manual else PRODUCTION_FEATURE
            )
            good, refused = admission.production_boots(folder, side, self.found.states, manual)
            self.found.silent |= refused
            if new := {node: state for node, state in good.items() if node not in production}:
                production |= new
                folder.save_production_states(side, production)
        if self._restore_job:
            self._restore_job.update(self._order(production))
        usable = self.found.usable if manual else production
        if not set(usable) - set(folder.plan.controls):
            failure = InputError if self.found.states else MeasurementError
            raise failure(f"No node can be measured.\n{self.absences()}")

    def nodes_for(self, label: str, among: Collection[str] = ()) -> list[str]:
        """Those that can be measured in a configuration. With no `among`, of all the plan's."""
        folder = self.folder
        states = self.found.usable if folder.is_manual else folder.production_states(label)
        states = {node: states[node] for node in among or states if node in states}
        return admission.nodes_in(folder, label, states) if folder.is_manual else list(states)

    def boot(self, feature: str, nodes: Sequence[str]) -> dict[str, str]:
        """Why each node failed. Where Slurm sets the boots, the first job does this instead."""
        site, job = self.folder.site, self._restore_job
        if not (site.is_remote and job):
            return {}
        job.update(job.order._replace(requested=sorted({*job.order.requested, *nodes})))
        production = self.folder.production_states(self.campaign.side)
        reboot = Reboot(self.queue, adaptor_of(site, production), boots_of(site)[feature])
        return reboot.run(nodes, self._drains.known)

    def require_not_stopped(self) -> None:
        """The signal for that can be lost, if ReFrame catches it."""
        if self._is_leaving:
            raise KeyboardInterrupt

    def expect(self, step: BootStep) -> None:
        """The session succeeds only if this is measured."""
        for part in [step, *steps_beside(self.folder.plan, step)] if step.units else []:
            self._expected[part.round, part.label] |= part.cells

    @property
    def has_begun(self) -> bool:
        return bool(self._expected)

    @property
    def has_succeeded(self) -> bool:
        """All that was begun is measured or skipped, not all is skipped, and the nodes are back."""
        records = {boot: self.folder.records_of(*boot) for boot in self._expected}
        is_whole = all(self._expected[b] <= cells(records[b], "ok", "skipped") for b in records)
        has_timing = not records or any(cells(each, "ok") for each in records.values())
        return is_whole and has_timing and not self.found.silent and self.is_restored

    def begin(self, step: BootStep) -> BootStep:
        """Expects a step, and gives what it still lacks."""
        self.expect(step)
        lacking: set[Cell] = set()
        for part in (step, *steps_beside(self.folder.plan, step)):
            done = cells(self.folder.records_of(part.round, part.label), "ok", "skipped")
            lacking |= part.cells - done
        return step.without(step.cells - lacking)

    def tell(self, event: str, text: str, **details: object) -> None:
        self.folder.log(event, text, **details)
        self.observer.say(text)

    def tell_news(self) -> None:
        attend([self._tell])

    def show_turns(self) -> None:
        """Show how far the job on this machine is."""
        with contextlib.suppress(OSError, ValueError):
            done = json.loads(self.folder.progress_file.read_bytes())
            detail = f"{done['trials']} trials so far"
            self.observer.show({done["benchmark"]: list(self.folder.plan.nodes)}, detail)

    def absences(self) -> str:
        by_reason: dict[str, list[str]] = {}
        for node, why in self.found.silent.items():
            by_reason.setdefault(why, []).append(node)
        return "\n".join(f"  {fold_nodes(nodes)}: {why}" for why, nodes in by_reason.items())

    def _lock(self, held: contextlib.ExitStack) -> CampaignLock:
        return held.enter_context(contextlib.closing(CampaignLock(self.folder.path)))

    def _order(self, production: dict[str, State]) -> Order:
        order = restoring.make_order(self.space, [self.queue.name], production, production)
        # Nodes may still be in the boot that was asked for before the campaign was resumed.
        earlier = self._restore_folder.order()
        return order._replace(requested=earlier.requested if earlier else [])

    def _restore(self, job: RestoreJob) -> None:
        self._is_leaving, self.is_restored = True, False
        order, folder = job.order, self.folder
        known = self._drains.known
        loop = restoring.make_loop(self.queue, order, job.folder.path, order.touched, known)
        command = restoring.finishing_command(folder.plan.site_file, folder.path)
        try:
            self.is_restored = restoring.run_and_tell(loop, self.observer, folder, command)
        except BaseException:
            self.observer.say(
                f"The {'watchdog' if job.watchdog else 'restore job'} goes on from here."
            )
            with contextlib.suppress(MitigaugeError, OSError):
                job.let_run()
            raise
        attend([job.cancel])
        if self.is_restored:
            job.folder.close()

    def _obey_stop(self) -> None:
        if self._restore_job and not self._is_leaving and self._restore_folder.is_stopped():
            self._is_leaving = True
            self.observer.say("Another process is restoring the nodes, so the campaign stops.")
            # In the background SIGINT is ignored. ReFrame's logging can swallow a SIGTERM.
            is_ignored = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
            number = signal.SIGTERM if is_ignored else signal.SIGINT
            signal.pthread_kill(threading.main_thread().ident or 0, number)

    def _postpone(self) -> None:
        if self._restore_job:
            self._restore_job.postpone()

    def _show(self) -> None:
        nodes, name = self.folder.plan.nodes, self.queue.name
        known, drains = self.queue.health(), dict(self._drains.known)
        self._drains.note(known[node] for node in nodes if node in known)
        if self._restore_job and not self._is_leaving and drains != self._drains.known:
            self._restore_folder.save_drains(self._drains.known)
        jobs = self.queue.slurm.own_jobs(name, f"{name}-verify").values()
        self.observer.show(activity(jobs, known, nodes))

    def _tell(self) -> None:
        new = [record for record in self.folder.records() if record.id not in self._told]
        self._told.update(record.id for record in new)
        for line in news.lines(self.folder, new):
            self.observer.say(line)
