"""A check with Measured in the bare command, where the user's own ReFrame drives the pipeline."""

from dataclasses import replace
from typing import Any

from reframe.core.exceptions import SanityError

from mitigauge.campaign.architectures import architectures, units_on
from mitigauge.campaign.staging import build_name
from mitigauge.campaign.step import BootStep
from mitigauge.errors import MitigaugeError
from mitigauge.harness import context, internals
from mitigauge.harness.bare import bare_command
from mitigauge.harness.suite.boot import Boot, one_by_one
from mitigauge.harness.suite.launch import Launch, case_job, run_together
from mitigauge.harness.suite.loading import as_check, benchmark_name
from mitigauge.harness.suite.once import Once
from mitigauge.harness.suite.pipeline import outcome_of
from mitigauge.jobs.queue import Ending
from mitigauge.node.job.workload import Skipped
from mitigauge.node.schema import Record
from mitigauge.settings.layout import Unit

_ONE_BUILD = "To build it with a configuration's modules or variables, use mitigauge run --check."


class Joined:
    """Made after the setup stage. Its nodes take turns in the case's one stage folder."""

    def __init__(self, test: Any):
        self._test, self._folder = test, context.folder()
        self._label = context.label_of(test.current_partition.name)
        self.benchmark = benchmark_name(test, test.current_environ.name)
        self._check = as_check(test, self.benchmark)
        self._nodes = bare_command().session().nodes_for(self._label)
        test.skip_if(not self._nodes, f"no node is to be measured in {self._label}")
        #: The latest of each unit.
        self.records: dict[Unit, Record] = {}
        # What the scheduler knows of a case's job.
        self.number = None
        self.ending: Ending | None = None
        known = architectures(self._folder).items()
        self._built_for = next(name for name, nodes in known if self._nodes[0] in nodes)
        if self._folder.site.reframe.settings:
            self._give_up(Skipped("Only mitigauge run --check uses the settings under [reframe]."))
        if self._needs_own_build(self._label):
            self._give_up(Skipped(_ONE_BUILD))
        if test.build_job:
            internals.take_over(test.build_job, self._build)
        if test.job.scheduler.is_local:
            internals.take_over(test.job, self._run_here)
        else:
            test.job.case = self

    def expect(self) -> None:
        """Once the job's script is written, and so its shape known."""
        try:
            self._launch = Launch(self._folder, self._check, self.benchmark, self._test)
        except Skipped as reason:
            self._give_up(reason)
        self.step = self._step(self._launch.shape.nodes)
        for each in self._folder.plan.beside(self._label):
            if self._needs_own_build(each.label):
                self._launch.others[each.label] = "skipped", _ONE_BUILD

    def prepare(self, step: BootStep) -> None:
        self.step = step

    def measure(self, boot: Boot) -> bool:
        """False if a job was lost, and can be tried again."""
        built = architectures(self._folder)[self._built_for]
        for part in one_by_one(self.step, self.benchmark):
            job = case_job(self._folder, self._check, part)
            if self._test.build_job and part.nodes[0] not in built:
                job.give_up("skipped", "To build for several architectures, use mitigauge run.")
            elif boot.parts_of(part).units:
                run_together(boot.queue, [(self._launch, part)])
                job = self._launch.job
            else:
                continue
            self.records[tuple(part.nodes)] = job.record()
        done = {unit for unit, record in self.records.items() if record["measurements"]}
        return done >= set(self.step.units.get(self.benchmark, ()))

    def require_good_records(self) -> None:
        self._launch.clear()
        statuses = {record["status"]: record["reason"] for record in self.records.values()}
        for status in statuses.keys() - {"ok", "skipped"}:
            raise SanityError(statuses[status])
        if not statuses:
            raise SanityError(self.ending.text if self.ending else "")
        self._test.skip_if("ok" not in statuses, statuses.get("skipped"))
        internals.mark_ended(self._test.job, 0, self.step.nodes)

    def _needs_own_build(self, label: str) -> bool:
        is_built = self._test.build_job or self._test.user_deps()
        return bool(is_built and build_name(self._folder.plan.configuration(label).process))

    def _step(self, span: int) -> BootStep:
        pools = architectures(self._folder).values()
        units = [unit for nodes in pools for unit in units_on(self._folder, nodes, span)]
        check = replace(self._check, units={self.benchmark: units})
        return bare_command().step(check, self._label, self._nodes, [self.benchmark])

    def _build(self) -> None:
        try:
            Once(self._folder, self._built_for, may_run=True).run(self._test, self._test.build_job)
        except (MitigaugeError, Skipped) as error:
            self._give_up(error)

    def _run_here(self) -> None:
        self.expect()
        self.measure(Boot(self._folder, self.step))
        bare_command().session().tell_news()

    def _give_up(self, error: Exception) -> None:
        status, reason = outcome_of(error)
        case_job(self._folder, self._check, self._step(1)).give_up(status, reason)
        self._test.skip_if(status == "skipped", reason)
        raise SanityError(reason)
