"""A detached process on the login node, which restores the nodes if their campaign dies.

It is told all that it needs through a pipe, and loads its code as it starts. The pipe closes
however mitigauge ends. So nothing that happens to a file afterwards can keep it from rebooting.
"""

import contextlib
import math
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from pydantic import BaseModel

from mitigauge.errors import InputError
from mitigauge.jobs.queue import Queue
from mitigauge.jobs.watch import Watch
from mitigauge.jobs.workspace import Workspace
from mitigauge.node.boot import code
from mitigauge.node.schema import Values
from mitigauge.settings.site import Site
from mitigauge.store.lock import CampaignLock
from mitigauge.switch import claim
from mitigauge.switch.boots import boots_of
from mitigauge.switch.order import FOLDER, Order, RestoreFolder
from mitigauge.switch.restoring import Restoration, finishing_command

_SIGN_SECONDS = 20


class Brief(BaseModel, frozen=True):
    """All that the watchdog knows of its campaign."""

    #: The site's settings as they were at the start.
    site: Values
    site_file: str | None
    name: str
    nodes: list[str]
    campaign: Path
    work: Path
    order: Order
    production: dict[str, Values] = {}
    #: Whether to begin as soon as mitigauge has ended, with no time for it to be resumed.
    is_urgent: bool = False


class Watchdog:
    """The campaign's end of the pipe."""

    def __init__(self, brief: Brief):
        self._turn = threading.Lock()
        # An empty or relative entry would have it import from the current folder.
        path = filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        with (brief.work / FOLDER / "watchdog.log").open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
                start_new_session=True,
            )
        self.tell(brief)
        if not (self._process.stdout and self._process.stdout.readline()):
            raise InputError(f"The watchdog did not start, so no node was touched. See {log.name}")

    def tell(self, brief: Brief) -> None:
        # If someone has killed it, the hold and the timer still keep the nodes safe.
        with self._turn, contextlib.suppress(BrokenPipeError, ValueError):
            if self._process.stdin:
                self._process.stdin.write(brief.model_dump_json().encode() + b"\n")
                self._process.stdin.flush()

    def cancel(self) -> None:
        with self._turn:
            self._process.kill()
            with contextlib.suppress(BrokenPipeError):
                self._process.communicate()


class _Log:
    """An observer that outlasts a full disk."""

    def say(self, text: str) -> None:
        with contextlib.suppress(OSError):
            os.write(2, f"{time.strftime('%F %T')} {text}\n".encode(errors="replace"))

    def stage(self, headline: str, seconds_left: float | None = None) -> None:
        self.say(headline)

    def show(self, activity: dict[str | None, list[str]], detail: str = "") -> None:
        """Show nothing, since nobody is watching."""


class _Place:
    """A folder that is found again after it has been renamed."""

    def __init__(self, path: Path):
        self._handle = os.open(path, os.O_PATH | os.O_DIRECTORY)

    @property
    def path(self) -> Path:
        return Path(os.readlink(f"/proc/self/fd/{self._handle}"))


class _Dog:
    def __init__(self, brief: Brief):
        self.brief, self._log = brief, _Log()
        self._site = Site.model_validate(brief.site)
        self._campaign, self._work = _Place(brief.campaign), _Place(brief.work)
        # These read files of the installation once, and keep them.
        code.sources()
        boots_of(self._site)

    @property
    def _folder(self) -> RestoreFolder:
        return RestoreFolder(self._work.path / FOLDER)

    def act(self) -> None:
        """Restore and release the campaign's nodes, unless it is resumed in time."""
        seconds = 0 if self.brief.is_urgent else self._site.limits.restore_minutes * 60
        due, sign = time.monotonic() + seconds, self._folder.last_sign()
        with contextlib.ExitStack() as held:
            while True:
                time.sleep(1)
                now = self._folder.last_sign()
                if sign and now and now != sign:
                    self._log.say("The campaign was resumed, and has a watchdog of its own.")
                    return
                sign = sign or now
                # If the nodes are back already, only their release can be left to do.
                if (self._folder.is_closed() or time.monotonic() > due) and self._lock(held):
                    break
            self._restore(held)

    def _lock(self, held: contextlib.ExitStack) -> bool:
        """Keep `run --resume` out. Return False if one has begun, and may take over."""
        try:
            if (path := self._campaign.path).is_dir():
                lock = held.enter_context(contextlib.closing(CampaignLock(path)))
                held.enter_context(contextlib.closing(Watch([lock.refresh])))
        except InputError:
            return False
        except OSError as error:
            self._log.say(str(error))
        return True

    def _workspace(self) -> Workspace:
        space = Workspace(self._site, self._work.path)
        space.install()
        return space

    def _restore(self, held: contextlib.ExitStack) -> None:
        brief, campaign = self.brief, self._campaign.path
        queue = Queue(self._site, brief.name, patience=math.inf)
        if text := claim.rival(queue, brief.nodes):
            self._log.say(text)
            return

        def give_sign() -> None:
            # This keeps the timers from overtaking slurm.max_reboots, but only while Slurm answers.
            queue.slurm.own_jobs(queue.name)
            self._folder.give_sign()

        held.enter_context(contextlib.closing(Watch([give_sign], _SIGN_SECONDS)))
        # `mitigauge restore` may have brought some of the nodes back.
        saved = Order() if self._folder.is_closed() else self._folder.order() or brief.order
        restoration = Restoration(
            queue,
            brief.order.without(brief.order.touched - saved.touched),
            self._workspace,
            self._log,
            finishing_command(brief.site_file, campaign),
            brief.production,  # type: ignore[arg-type]
            campaign,
        )
        back = restoration.end_campaign(brief.nodes, lambda: self._folder)
        claim.cancel_claim(queue)
        restoration.release(back, brief.name)


def main() -> None:
    lines = iter(sys.stdin.buffer)
    dog = _Dog(Brief.model_validate_json(next(lines)))
    os.write(1, b"ready\n")
    for line in lines:
        # A campaign that is killed as it writes leaves half a line.
        with contextlib.suppress(ValueError):
            dog.brief = Brief.model_validate_json(line)
    dog.act()


if __name__ == "__main__":
    main()
