"""The bare command, `reframe -r`: a session of one round, inside the user's own ReFrame.

ReFrame submits check by check, and Slurm would reboot for every job. So its jobs are kept until it
polls, and are then handed to the dispatcher one configuration at a time.
"""

import contextlib
import subprocess
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from reframe.core.backends import register_scheduler
from reframe.core.exceptions import ForceExitError, JobError
from reframe.core.runtime import runtime
from reframe.core.schedulers import Job
from reframe.core.schedulers.slurm import SlurmJobScheduler

from mitigauge.campaign.architectures import note_architectures
from mitigauge.campaign.checks import Check, choose, chosen_from, whole_names
from mitigauge.campaign.estimate import estimate
from mitigauge.campaign.opening import Campaign
from mitigauge.campaign.recovery import attempts
from mitigauge.campaign.session import Session
from mitigauge.campaign.step import BootStep, placed
from mitigauge.errors import InputError, MeasurementError, MitigaugeError
from mitigauge.harness import context, internals, system
from mitigauge.harness.catalogue import catalogue
from mitigauge.harness.dispatch import Dispatcher, JobRequest
from mitigauge.report.terminal.progress import Progress
from mitigauge.settings.layout import Unit

#: How long a poll may hold ReFrame, whose own loop is costly, while no job ends.
_HOLD_SECONDS = 5


class BareCase(Protocol):
    """What Benchmark and Measured put in the attribute `case` of ReFrame's job."""

    #: What the case is to measure. After `requests`, it is the latest attempt's part of that.
    step: BootStep

    def expect(self) -> None:
        """Settle `step`. ReFrame has now written the job's script."""

    def requests(self, part: BootStep) -> list[JobRequest]:
        """Return the jobs that would measure a part of `step`."""

    def is_measured(self) -> bool:
        """Say, after one of those has ended, whether none is left to run or to try again."""

    def abandon(self, reason: str) -> None:
        """Take note of why no more of its jobs will run."""


class BareCommand:
    """Chooses the benchmarks, holds the session, and sets the exit code."""

    def __init__(self) -> None:
        self._folder, self._words = context.folder(), context.run_options().benchmarks
        self._session: Session | None = None
        self._held = contextlib.ExitStack()
        self.exit_code = 0
        shipped = catalogue(self._folder.site)
        self._offered = {check.name: check for check in shipped}
        self._exact = whole_names(shipped)
        self._options = options = internals.options()
        files = {Path(path).name for path in runtime().get_option("general/0/check_search_path")}
        is_filtered = options.names or options.tags or options.list_tags
        #: The shipped checks that run only if they are among the site's benchmarks.
        self._unnamed = {c.name for c in shipped if not (is_filtered or c.file.name in files)}
        if not is_filtered:  # Naming checks/application.py asks for the site's own.
            site = self._folder.site
            self._unnamed |= site.applications.keys() - site.application.keys()
        if options.run:
            internals.at_end(self._close)

    def benchmarks(self, check: Check) -> list[str]:
        """Return those of a check's benchmarks that are asked for."""
        offered = self._offered.setdefault(check.name, check)
        offered.variants.update(check.variants)
        if self._words or (check.name in self._unnamed and check.file.name == offered.file.name):
            return chosen_from(check, self._words or self._folder.site.benchmarks, self._exact)
        return list(check.variants)

    def step(
        self, check: Check, label: str, group: list[str], names: list[str] | None = None
    ) -> BootStep:
        """Return what one case is to measure, and add that to the plan."""
        folder, names = self._folder, names or self.benchmarks(check)
        step = BootStep(round=folder.plan.rounds, label=label, units=placed(check, [group]))
        if self._options.dry_run:
            return step.on(group, names)
        session = self.session()
        if new := [name for name in names if name not in folder.plan.benchmarks]:
            more = {"benchmarks": (*folder.plan.benchmarks, *new)}
            folder.save(folder.plan.model_copy(update=more))
        step = step.on(session.nodes_for(label, group), names)
        session.expect(step)
        return step

    def session(self) -> Session:
        """Return the session. The first case opens it, since listing checks must touch nothing."""
        if self._session is None:
            folder, progress = self._folder, Progress(may_redraw=False)
            try:
                checks = list(self._offered.values())
                chosen = choose(checks, self._words or folder.site.benchmarks)
                one_round = folder.plan.model_copy(update={"benchmarks": chosen, "rounds": 1})
                seconds = estimate(folder.site, one_round, checks).total_seconds
                session = Session(Campaign(folder, folder.plan.site_file), progress, seconds)
                self._session = self._held.enter_context(session)
                session.take_nodes()
                note_architectures(folder, session.found.states)
            except (MitigaugeError, OSError) as error:
                self.fail(error)
                internals.exit_now(self._close())
            progress.stage(f"Measuring into {folder.path}")
        return self._session

    def adopt(self, job: Any) -> None:
        """See that a job with a `case` reaches the dispatcher. BootOrderScheduler's do anyway."""
        if job.scheduler.is_local:
            # ReFrame's own back end would poll, and set other cases up, beside the benchmark.
            internals.take_over(job, lambda: self._run_here(job.case))

    def _run_here(self, case: BareCase) -> None:
        case.expect()
        for _ in Dispatcher(self._folder).run(case.requests(case.step)):
            self.session().tell_news()

    def fail(self, error: MitigaugeError | OSError) -> None:
        self.exit_code = context.complain(error)

    def _close(self) -> int:
        """Give the nodes back, write the report, and return the exit code."""
        try:
            self._held.close()
            return max(self.exit_code, self._conclude())
        except (MitigaugeError, OSError) as error:
            return context.complain(error)
        except (KeyboardInterrupt, ForceExitError):
            print("mitigauge: interrupted", file=sys.stderr)
            return 130
        except Exception:
            traceback.print_exc()
            return InputError.exit_code

    def _conclude(self) -> int:
        if self.exit_code and not (self._session and self._session.has_begun):
            return self.exit_code
        if self._session is None:
            choose(list(self._offered.values()), self._words)
            raise InputError("Nothing was measured: no check was run. See: mitigauge list")
        if not self._session.has_begun:
            raise MeasurementError("Nothing was measured: no node is in any of the configurations.")
        sys.stdout.flush()
        # It needs a new process: an interpreter that is ending cannot load threaded libraries.
        report = [sys.executable, "-P", "-m", "mitigauge.report.closing", str(self._folder.path)]
        return int(bool(subprocess.call(report)) or not self._session.has_succeeded)


@cache
def bare_command() -> BareCommand:
    try:
        return BareCommand()
    except MitigaugeError as error:
        context.give_up(error)


class _Backlog:
    """Holds the cases that ReFrame has submitted, and works through them while it polls."""

    def __init__(self) -> None:
        self._folder = context.folder()
        self._dispatcher = Dispatcher(self._folder)
        #: The cases that have not finished, each with its requests of the latest attempt.
        self.cases: dict[BareCase, list[JobRequest]] = {}
        #: A case has finished, and ReFrame must see to it before any more is run.
        self.has_news = False
        self._progress: Iterator[bool] = iter(())
        self._stages: list[str] = []

    def advance(self, asked: list[BareCase]) -> None:
        """Carry on until a case finishes, or for a few seconds."""
        # ReFrame asks partition by partition, and one look at Slurm answers for all.
        if next(iter(self.cases), None) not in asked:
            return
        # A case that is still being built would miss its boot, and need one more.
        earlier, self._stages = self._stages, internals.stages_of_cases()
        if self._stages != earlier:
            return
        limit = time.monotonic() + _HOLD_SECONDS
        try:
            while not self.has_news and time.monotonic() < limit:
                if not next(self._progress, False):
                    self._progress = self._next_boot()
        except (MitigaugeError, OSError) as error:
            bare_command().fail(error)
            self._abandon(list(self.cases), str(error))

    def cancel(self, case: BareCase) -> None:
        self._dispatcher.cancel(self.cases.get(case, []))
        self._abandon([case], "The job was cancelled.")

    def _next_boot(self) -> Iterator[bool]:
        """Run the cases of the first configuration that has any, and yield whenever that waits."""
        label = min((case.step.label for case in self.cases), key=self._folder.plan.labels.index)
        cases = [case for case in self.cases if case.step.label == label]
        units: dict[str, list[Unit]] = defaultdict(list)
        for case in cases:
            for name, own in case.step.units.items():
                units[name] += own
        whole = BootStep(round=cases[0].step.round, label=label, units=units)
        for attempt in attempts(bare_command().session(), whole):
            owners = self._requests(cases, attempt)
            # The shipped checks share the batch without a name, and go first.
            in_order = sorted(owners, key=lambda request: request.batch != "")
            for ended in self._dispatcher.run(in_order):
                for case in (owners[request] for request in ended):
                    if case.is_measured():
                        self._finish(case)
                yield True
        self._abandon(cases, "It was not run, because its nodes were left out.")
        yield True

    def _requests(self, cases: list[BareCase], attempt: BootStep) -> dict[JobRequest, BareCase]:
        """Return the requests that make up an attempt, each with its case."""
        wanted, owners = attempt.cells, dict[JobRequest, BareCase]()
        for case in (case for case in cases if case in self.cases):
            if (part := case.step.without(case.step.cells - wanted)).units:
                part = part.model_copy(update={"feature": attempt.feature})
                self.cases[case] = case.requests(part)
                owners |= dict.fromkeys(self.cases[case], case)
        return owners

    def _abandon(self, cases: Iterable[BareCase], reason: str) -> None:
        for case in (case for case in cases if case in self.cases):
            case.abandon(reason)
            self._finish(case)

    def _finish(self, case: BareCase) -> None:
        self.cases.pop(case, None)
        self.has_news = True


@cache
def _backlog() -> _Backlog:
    return _Backlog()


@register_scheduler(system.SCHEDULER)
class BootOrderScheduler(SlurmJobScheduler):  # type: ignore[misc]
    """Writes scripts as ReFrame's Slurm back end does, and leaves the rest to the backlog."""

    def make_job(self, *arguments: Any, **options: Any) -> Any:
        job = Job(*arguments, **options)
        job.is_array, job.case = False, None
        return job

    def submit(self, job: Any) -> None:
        if job.case is None:
            raise JobError("this check lacks Measured, so give it to: mitigauge run --check")
        job.case.expect()
        internals.mark_submitted(job, "none")
        _backlog().cases[job.case] = []

    def poll(self, *jobs: Any) -> None:
        if any(jobs):
            _backlog().advance([job.case for job in jobs])

    def finished(self, job: Any) -> bool:
        _backlog().has_news = False
        return job.case not in _backlog().cases

    def wait(self, job: Any) -> None:
        while not self.finished(job):
            _backlog().advance(list(_backlog().cases))

    def cancel(self, job: Any) -> None:
        _backlog().cancel(job.case)
