"""Holds a campaign's folder and nodes for one sitting, and gives the nodes back verified."""

import contextlib
import signal
import threading
from types import TracebackType

from mitigauge.cluster import readiness, restoring
from mitigauge.cluster.queue import Queue
from mitigauge.cluster.restore_job import RestoreJob
from mitigauge.cluster.survey import Json, Survey, survey
from mitigauge.cluster.watch import Observer, Watch, activity, attend
from mitigauge.cluster.workspace import Workspace
from mitigauge.errors import InputError, MeasurementError, MitigaugeError
from mitigauge.node.restore.loop import RestoreLoop
from mitigauge.node.restore.order import FOLDER, Order, RestoreFolder
from mitigauge.plan import admission
from mitigauge.plan.draft import booted, refuse_unsafe
from mitigauge.plan.folder import Folder, explaining_no_room
from mitigauge.plan.lock import DriverLock
from mitigauge.settings.values import fold_nodes
from mitigauge.slurm.drains import ForeignDrains
from mitigauge.slurm.replies import PRODUCTION_FEATURE


def queue_of(folder: Folder) -> Queue:
    return Queue(folder.site, f"mitigauge-{folder.plan.id}")


def by_hand(folder: Folder) -> bool:
    """Whether a person does the rebooting, so that a sitting measures the boot that it finds."""
    site = folder.site
    return not (site.reboots and booted(site, folder.plan.configurations[0]).features)


class Tenancy:
    """Entering takes the folder; `take_nodes` takes the nodes; leaving gives back both."""

    def __init__(self, folder: Folder, observer: Observer, seconds: float = 0):
        """`seconds` is how long the sitting may take, where that is known."""
        self.folder, self.observer, self._seconds = folder, observer, seconds
        self.queue, self.space = queue_of(folder), Workspace(folder.site, folder.work)
        self.found = Survey()
        #: False once a node could not be brought back to production.
        self.is_restored = True
        self._restore_folder = RestoreFolder(str(folder.work / FOLDER))
        self._restore_job: RestoreJob | None = None
        self._drains = ForeignDrains(self._restore_folder.drains())
        self._is_leaving = False
        self._held = contextlib.ExitStack()
        self._told: set[str] = set()

    def __enter__(self) -> "Tenancy":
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
            self._told = {record["id"] for record in folder.records()}
            if not by_hand(folder):
                order = self._order(folder.references("after") or folder.references())
                self._restore_job = RestoreJob(
                    self.queue, self._restore_folder, order, folder.plan.nodes, self.observer.say
                )
                self._restore_job.start()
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

    def take_nodes(self, side: str = "") -> None:
        """Learns each node's normal boot, to which it will be restored. `side`: of a flash."""
        folder, manual = self.folder, by_hand(self.folder)
        references = folder.references(side)
        if not folder.site.is_local and (earlier := self.queue.unfinished()):
            self.observer.stage(f"Waiting for {len(earlier)} jobs of the earlier sitting")
            self.queue.wait(earlier)
        if unknown := [node for node in folder.plan.nodes if manual or node not in references]:
            self.observer.stage("Reading the state of the nodes")
            self.found = survey(
                self.queue, self.space, unknown, None if manual else PRODUCTION_FEATURE
            )
            normal, refused = admission.normal_boots(folder, side, self.found.states, manual)
            self.found.silent |= refused
            if new := {node: state for node, state in normal.items() if node not in references}:
                references |= new
                folder.save_references(side, references)
        if self._restore_job:
            self._restore_job.update(self._order(references))
        usable = self.found.states.keys() - self.found.silent.keys() if manual else references
        if not set(usable) - set(folder.plan.controls):
            failure = InputError if self.found.states else MeasurementError
            raise failure(f"No node can be measured.\n{self.absences()}")

    def tell_news(self) -> None:
        attend([self._tell])

    def absences(self) -> str:
        by_reason: dict[str, list[str]] = {}
        for node, why in self.found.silent.items():
            by_reason.setdefault(why, []).append(node)
        return "\n".join(f"  {fold_nodes(nodes)}: {why}" for why, nodes in by_reason.items())

    def leave_out(self, node: str, why: str, round_: int, label: str) -> None:
        self.folder.log("left_out", why, node=node, round=round_, configuration=label)
        self.observer.say(f"{node} is left out of {label} in round {round_}: {why}")

    def _lock(self, held: contextlib.ExitStack) -> DriverLock:
        return held.enter_context(contextlib.closing(DriverLock(self.folder.path)))

    def _order(self, references: dict[str, Json]) -> Order:
        return restoring.make_order(self.space, [self.queue.name], references, references)

    def _restore(self, job: RestoreJob) -> None:
        self._is_leaving, self.is_restored = True, False
        order, folder = job.order, self.folder
        faults = restoring.faults_in(folder.site, order)
        known = self._drains.known
        loop = RestoreLoop(self.queue.slurm, order, job.folder.path, order.touched, faults, known)
        command = restoring.finishing_command(folder.plan.site_file, folder.path)
        try:
            self.is_restored = restoring.run_and_tell(loop, self.observer, folder, command)
        except BaseException:
            self.observer.say("The restore job stays in Slurm's queue, and goes on from here.")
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
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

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
        for record in self.folder.records():
            if record["id"] not in self._told:
                self._told.add(record["id"])
                what = f"{record['check']} under {record['configuration']}"
                why = f": {record['reason']}" if record["reason"] else ""
                self.observer.say(f"{what}: {record['status'].replace('_', ' ')}{why}")
