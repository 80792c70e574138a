"""Keeps a campaign's nodes from before the first reboot until they are given back."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mitigauge.errors import MeasurementError
from mitigauge.jobs.queue import Queue
from mitigauge.jobs.reservations import for_job
from mitigauge.jobs.watch import Observer, Watch
from mitigauge.jobs.workspace import Workspace
from mitigauge.node.boot.timer import Timer
from mitigauge.node.schema import State
from mitigauge.node.slurm.drains import ForeignDrains
from mitigauge.node.slurm.replies import Node
from mitigauge.settings.values import fold_nodes
from mitigauge.switch.claim import Claim, cancel_claim
from mitigauge.switch.hold import Hold
from mitigauge.switch.interface import Entry
from mitigauge.switch.methods import switch_of
from mitigauge.switch.order import FOLDER, Order, RestoreFolder
from mitigauge.switch.restoring import Restoration, finishing_command
from mitigauge.switch.route import Failures
from mitigauge.switch.watchdog import Brief, Watchdog

#: The timer on a node acts this much later than the watchdog, which restores more gently.
_TIMER_GRACE_SECONDS = 90
_RENEW_SECONDS = 5


class Custody:
    """Call `take`, then `enter` for each test boot, and `give_back` whatever happens."""

    def __init__(
        self,
        queue: Queue,
        space: Workspace,
        hold: Hold,
        campaign: Path,
        site_file: str | None,
        observer: Observer,
    ):
        self._queue, self._space, self._hold, self._observer = queue, space, hold, observer
        self._site, self._switch = queue.site, switch_of(queue.site)
        self._folder = RestoreFolder(space.path / FOLDER)
        self._claim = Claim(queue, self._folder.path, hold.nodes, observer.say)
        self._production: dict[str, State] = {}
        # Nodes may still be in the boot that was asked for before the campaign was resumed.
        order = Order(job_names=[queue.name]).joined(self._folder.order() or Order())
        self._drains = ForeignDrains(order.drains)
        self._brief = Brief(
            site=self._site.model_dump(mode="json", exclude_unset=True),
            site_file=site_file,
            name=queue.name,
            nodes=list(hold.nodes),
            campaign=campaign,
            work=space.path,
            order=order,
        )
        self._watchdog: Watchdog | None = None
        self._renewals = contextlib.ExitStack()
        #: The reservation that keeps other users off, unless the nodes are dedicated.
        self._holder: str | None = None
        self._may_still_reserve = True
        self._turn, self._holding = threading.Lock(), threading.Lock()

    def take(self, production: Mapping[str, State]) -> None:
        """Claim and hold the nodes. `production` has those that an earlier session has read."""
        self.know(production)
        self._folder.path.mkdir(exist_ok=True)
        self._watchdog = Watchdog(self._brief)
        try:
            self._claim.make()
        except BaseException:
            self._watchdog.cancel()
            self._watchdog = None
            raise
        self._folder.open(self._brief.order)
        # Each has a thread of its own, so that a silent Slurm does not stop the sign of life.
        self._keep_doing(self._folder.give_sign)
        self._keep_doing(self._claim.renew)
        if why := self._hold.take(self._queue):
            self._holder = self._hold.name
            self._observer.say(f"{why} So reservation {self._holder} now holds the nodes.")
        elif not self._site.slurm.dedicated:
            self._holder = self._site.slurm.reservation
            # The bundle's guard takes over at once, but a timer needs its time.
            if not self._switch.uses_bundle:
                self._keep_doing(self._outlast_reservation)

    def _keep_doing(self, chore: Callable[[], None]) -> None:
        seconds = min(_RENEW_SECONDS, self._site.limits.restore_minutes * 60 / 5)
        self._renewals.enter_context(contextlib.closing(Watch([chore], seconds)))

    def _outlast_reservation(self) -> None:
        """Make a reservation after all, if the site's is about to end under a running campaign."""
        with self._holding:
            if self._may_still_reserve:
                self._may_still_reserve = False
                # This leaves a dead campaign's timer the time to act while the nodes are held.
                why = replace(self._hold, seconds=2 * self._timer_seconds).take(self._queue)
                self._may_still_reserve = why is None
                if why:
                    self._observer.say(f"Reservation {self._hold.name} now holds the nodes too.")

    @property
    def _timer_seconds(self) -> float:
        return self._site.limits.restore_minutes * 60 + _TIMER_GRACE_SECONDS

    def know(self, production: Mapping[str, State]) -> None:
        """Note the state that each node must be restored to."""
        self._production = dict(production)
        with self._turn:
            self._brief = self._brief.model_copy(update={"production": self._production})

    def enter(self, feature: str, nodes: Sequence[str]) -> Failures:
        """Take nodes into a test boot, and return the reason for each one that failed."""
        self._require_hold(nodes)
        earlier = self._brief.order
        self._update(lambda order: order.entering(nodes, self._switch.shows_boot))
        groups = [os.getegid(), *os.getgroups()]
        timer = Timer(str(self._folder.sign), self._timer_seconds, os.geteuid(), groups)
        production = {node: self._production[node] for node in nodes}
        entry = Entry(feature, production, self._brief.order, timer, self._space)
        entered = self._switch.enter(self._queue, entry)
        # A node that was not rebooted must not be rebooted to restore it.
        same = {n: time for n, time in earlier.right_after.items() if n in entered.unchanged}
        if settled := entered.unchanged.union(entered.right_after):
            news = Order(touched=settled, right_after=same | entered.right_after)
            self._update(lambda order: order.without(settled).joined(news))
        return entered.failures

    def _require_hold(self, nodes: Sequence[str]) -> None:
        if self._holder:
            known = self._queue.reservations()
            if for_job(known, nodes, self._holder) not in (self._holder, self._hold.name):
                raise MeasurementError(
                    f"Reservation {self._holder} no longer holds all of {fold_nodes(nodes)}, so "
                    "they are not rebooted. Carry on with: mitigauge run --resume"
                )

    def touch(self, nodes: Iterable[str]) -> None:
        """Have nodes verified at the end, although this session may not reboot them."""
        self._update(lambda order: order.joined(Order(touched=frozenset(nodes))))

    def note_drains(self, nodes: Iterable[Node]) -> None:
        """Remember other people's drains, which Slurm can forget when a node reboots."""
        self._drains.note(nodes)
        if self._drains.known != self._brief.order.drains:
            drains = dict(self._drains.known)
            self._update(lambda order: order.model_copy(update={"drains": drains}))

    def is_stopped(self) -> bool:
        """Say whether another process has begun to restore the nodes."""
        return self._folder.is_stopped()

    def give_back(self) -> bool:
        """Restore and release the nodes, and say whether every one is back."""
        if self._watchdog is None:
            return True
        brief = self._brief
        command = finishing_command(brief.site_file, brief.campaign)
        restoration = Restoration(
            self._queue,
            brief.order,
            lambda: self._space,
            self._observer,
            command,
            self._production,
            brief.campaign,
        )
        try:
            with self._renewals:
                with self._holding:
                    self._may_still_reserve = False
                back = restoration.end_campaign(brief.nodes, lambda: self._folder)
            self._claim.stop_renewing()
            cancel_claim(self._queue)
            is_released = restoration.release(back, self._queue.name)
        except BaseException:
            self._watchdog.tell(brief.model_copy(update={"is_urgent": True}))
            self._observer.say("The watchdog goes on from here.")
            raise
        self._watchdog.cancel()
        return is_released and back == set(brief.nodes)

    def _update(self, change: Callable[[Order], Order]) -> None:
        """Change the order. The watchdog hears first, since that needs no disk."""
        with self._turn:
            order = change(self._brief.order)
            self._brief = self._brief.model_copy(update={"order": order})
            if self._watchdog:
                self._watchdog.tell(self._brief)
                self._folder.save(order)
