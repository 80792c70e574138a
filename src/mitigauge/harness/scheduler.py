"""ReFrame's Slurm back end, changed where booting needs it.

ReFrame submits check by check, and Slurm would reboot for every job. Here jobs are kept until
ReFrame polls, and then run one configuration at a time.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from reframe.core.backends import register_scheduler
from reframe.core.exceptions import JobError
from reframe.core.schedulers import Job
from reframe.core.schedulers.slurm import SlurmJobScheduler

from mitigauge.campaign.recovery import attempts
from mitigauge.campaign.session import queue_of
from mitigauge.campaign.step import BootStep
from mitigauge.errors import MitigaugeError
from mitigauge.harness import context, internals
from mitigauge.harness.bare import bare_command
from mitigauge.harness.job import CaseJob
from mitigauge.harness.joined import Joined
from mitigauge.harness.suite.boot import Boot
from mitigauge.jobs.options import access
from mitigauge.jobs.queue import POLL_SECONDS, Ending
from mitigauge.jobs.states import boot_in_waves
from mitigauge.jobs.workspace import Workspace
from mitigauge.settings.layout import Unit
from mitigauge.switch.methods import switch_of

NAME = "mitigauge-slurm"
#: How long a poll may hold ReFrame, whose own loop is costly, while no job ends.
_HOLD_SECONDS = 5
Case = CaseJob | Joined


class _Dispatch:
    def __init__(self) -> None:
        self._folder = folder = context.folder()
        self.queue, self._space = queue_of(folder), Workspace(folder.site, folder.work)
        #: ReFrame's job for each case that has not finished.
        self.jobs: dict[Case, Any] = {}
        #: A case has finished, and ReFrame must see to it first: that may release its record.
        self.has_news = False
        self._progress: Iterator[bool] = iter(())
        self._stages: list[str] = []

    def advance(self, asked: list[Case]) -> None:
        # ReFrame asks partition by partition, and one look at Slurm answers for all.
        if next(iter(self.jobs), None) not in asked:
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
            if not context.given_step():
                bare_command().fail(error)
            self.finish(list(self.jobs), str(error))

    def finish(self, cases: Iterable[Case], ending: str = "") -> None:
        for case in cases:
            if self.jobs.pop(case, None) is not None:
                case.ending, self.has_news = (
                    case.ending or (Ending(ending) if ending else None),
                    True,
                )

    def _next_boot(self) -> Iterator[bool]:
        """Runs the cases of the first configuration that has any. It yields whenever it waits."""
        label = min((case.step.label for case in self.jobs), key=self._folder.plan.labels.index)
        cases = [case for case in self.jobs if case.step.label == label]
        if context.given_step():  # The mitigauge that started this ReFrame decides on retries.
            yield from self._run(cases)
        else:
            units: dict[str, list[Unit]] = defaultdict(list)
            for case in cases:
                for name, own in case.step.units.items():
                    units[name] += own
            whole = BootStep(round=cases[0].step.round, label=label, units=units)
            for attempt in attempts(bare_command().session(), whole):
                yield from self._run(self._prepared(cases, attempt))
        self.finish(cases, "It was not run, because its nodes were left out.")
        yield True

    def _prepared(self, cases: list[Case], attempt: BootStep) -> list[Case]:
        """Those that have a part in the attempt."""
        wanted, ready = attempt.cells, []
        for case in (case for case in cases if case in self.jobs):
            if (part := case.step.without(case.step.cells - wanted)).units:
                case.prepare(part.model_copy(update={"feature": attempt.feature}))
                ready.append(case)
        return ready

    def _run(self, cases: list[Case]) -> Iterator[bool]:
        joined = [case for case in cases if isinstance(case, Joined)]
        boot = Boot(self._folder, joined[0].step) if joined else None
        yield from self._run_shipped([case for case in cases if isinstance(case, CaseJob)])
        if boot:
            boot.bring_up()
            for case in joined:
                if case.measure(boot):
                    self.finish([case])
                yield True

    def _run_shipped(self, cases: list[CaseJob]) -> Iterator[bool]:
        live = self._submit(cases) if cases else {}
        while live:
            ended = self.queue.poll(live)
            for number in [number for number in live if number in ended]:
                if case := live.pop(number):
                    case.ending = self.queue.endings[number]
                    if case.record()["measurements"]:
                        self.finish([case])
            if not ended:
                time.sleep(POLL_SECONDS / 2)
            yield True

    def _submit(self, cases: list[CaseJob]) -> dict[str, CaseJob | None]:
        """By job id. A job with no case only boots its nodes."""
        step, waves, options = cases[0].step, [], []
        if feature := switch_of(self._folder.site).constraint(step.feature):
            nodes = self.queue.nodes([node for case in cases for node in case.step.nodes])
            cold = [name for name, node in nodes.items() if feature not in node.active]
            waves = boot_in_waves(self.queue, self._space, cold, feature)
        if step.feature != context.feature_of(step.label):
            options = access(self._folder.site, feature)
        live: dict[str, CaseJob | None] = dict.fromkeys(waves)
        last_turn: list[str] = []
        for case in cases:
            job, takes_turns = self.jobs[case], case.check.placement == "turns"
            script, after = Path(job.workdir, job.script_filename), waves + last_turn * takes_turns
            try:
                number = self.queue.submit(script, case.step.nodes, case.purpose, options, after)
            except MitigaugeError as error:
                case.ending = Ending(str(error))
                case.record()
                continue
            internals.mark_submitted(job, number)
            case.number, live[number] = number, case
            if takes_turns:
                last_turn = [number]
        return live


@cache
def _dispatch() -> _Dispatch:
    return _Dispatch()


@register_scheduler(NAME)
class BootOrderScheduler(SlurmJobScheduler):  # type: ignore[misc]
    def make_job(self, *arguments: Any, **options: Any) -> Any:
        job = Job(*arguments, **options)
        job.is_array, job.case = False, None
        return job

    def submit(self, job: Any) -> None:
        if job.case is None:
            raise JobError("this check lacks Measured, so give it to: mitigauge run --check")
        if isinstance(job.case, Joined):
            job.case.expect()
        internals.mark_submitted(job, "none")
        _dispatch().jobs[job.case] = job

    def poll(self, *jobs: Any) -> None:
        if any(jobs):
            _dispatch().advance([job.case for job in jobs])

    def finished(self, job: Any) -> bool:
        _dispatch().has_news = False
        return job.case not in _dispatch().jobs

    def wait(self, job: Any) -> None:
        while not self.finished(job):
            _dispatch().advance(list(_dispatch().jobs))

    def cancel(self, job: Any) -> None:
        if job.case.number and not job.case.ending:
            _dispatch().queue.cancel([job.case.number])
        _dispatch().finish([job.case], "The job was cancelled.")
