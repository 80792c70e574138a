"""The mixin by which a site's ReFrame check joins the bare command's campaign, on any system."""

from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.backends import getlauncher
from reframe.core.builtins import run_after, run_before
from reframe.core.exceptions import SanityError
from reframe.core.runtime import valid_sysenv_comb

from mitigauge.campaign.architectures import architectures, units_on
from mitigauge.campaign.staging import build_name
from mitigauge.campaign.step import BootStep
from mitigauge.errors import MitigaugeError
from mitigauge.harness import context, internals, system
from mitigauge.harness.bare import bare_command
from mitigauge.harness.dispatch import JobRequest
from mitigauge.harness.job import shown_unit
from mitigauge.harness.suite.loading import as_check, benchmark_name
from mitigauge.harness.suite.pipeline import SavedJobs, outcome_of
from mitigauge.harness.suite.script import CheckScript, ScriptRequest, held_job, one_by_one
from mitigauge.node.job.workload import Skipped
from mitigauge.node.schema import Record
from mitigauge.settings.layout import Unit

_ONE_BUILD = "To build it with a configuration's modules or variables, use mitigauge run --check."


class MeasuredCase:
    """A case with Measured, once it is set up. Its nodes take turns in its one stage folder.

    The methods without a docstring are those of bare.BareCase.
    """

    def __init__(self, test: Any):
        self._test, self._folder = test, context.folder()
        self._label = context.label_of(test.current_partition.name)
        self.benchmark = benchmark_name(test, test.current_environ.name)
        self._check = as_check(test, self.benchmark)
        self._nodes = bare_command().session().nodes_for(self._label)
        test.skip_if(not self._nodes, f"no node is to be measured in {self._label}")
        self._requests: list[ScriptRequest] = []
        self._why_abandoned = ""
        known = architectures(self._folder).items()
        self._built_for = next(name for name, nodes in known if self._nodes[0] in nodes)
        if self._folder.site.reframe.settings:
            self._give_up(Skipped("Only mitigauge run --check uses the settings under [reframe]."))
        if self._needs_own_build(self._label):
            self._give_up(Skipped(_ONE_BUILD))
        if test.build_job:
            internals.take_over(test.build_job, self._build)

    def expect(self) -> None:
        try:
            self._script = CheckScript(self._folder, self._check, self.benchmark, self._test)
        except Skipped as reason:
            self._give_up(reason)
        self.step = self._step(self._script.shape.nodes)
        for each in self._folder.plan.beside(self._label):
            if self._needs_own_build(each.label):
                self._script.others[each.label] = "skipped", _ONE_BUILD

    def requests(self, part: BootStep) -> list[JobRequest]:
        self.step = part
        new = [
            ScriptRequest(self._folder, self._check, each, partial(self._script_for, each))
            for each in one_by_one(part, self.benchmark)
        ]
        self._requests += new
        return [*new]

    def is_measured(self) -> bool:
        done = {unit for unit, record in self.records.items() if record["measurements"]}
        return done >= set(self.step.units.get(self.benchmark, ()))

    def abandon(self, reason: str) -> None:
        self._why_abandoned = self._why_abandoned or reason

    @property
    def records(self) -> dict[Unit, Record]:
        """The latest record of each unit."""
        return {tuple(r.step.nodes): r.job.record() for r in self._requests if r.is_over}

    def require_good_records(self) -> None:
        """Fail or skip the case in ReFrame, as its records say."""
        self._script.clear()
        statuses = {record["status"]: record["reason"] for record in self.records.values()}
        for status in statuses.keys() - {"ok", "skipped"}:
            raise SanityError(statuses[status])
        if not statuses:
            raise SanityError(self._why_abandoned)
        self._test.skip_if("ok" not in statuses, statuses.get("skipped"))
        internals.mark_ended(self._test.job, 0, self.step.nodes)

    def _script_for(self, part: BootStep) -> CheckScript:
        built = architectures(self._folder)[self._built_for]
        if self._test.build_job and part.nodes[0] not in built:
            raise Skipped("To build for several architectures, use mitigauge run.")
        return self._script

    def _needs_own_build(self, label: str) -> bool:
        is_built = self._test.build_job or self._test.user_deps()
        return bool(is_built and build_name(self._folder.plan.configuration(label).process))

    def _step(self, span: int) -> BootStep:
        pools = architectures(self._folder).values()
        units = [unit for nodes in pools for unit in units_on(self._folder, nodes, span)]
        check = replace(self._check, units={self.benchmark: units})
        return bare_command().step(check, self._label, self._nodes, [self.benchmark])

    def _build(self) -> None:
        saved = SavedJobs(self._folder, self._built_for, may_run=True)
        try:
            saved.run(self._test, self._test.build_job)
        except (MitigaugeError, Skipped) as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> NoReturn:
        status, reason = outcome_of(error)
        held_job(self._folder, self._check, self._step(1)).give_up(status, reason)
        self._test.skip_if(status == "skipped", reason)
        raise SanityError(reason)


class Measured(rfm.RegressionTestPlugin):  # type: ignore[misc]
    """`mitigauge run --check` measures a check in the same way with or without it."""

    takes_turns = True
    valid_prog_environs: list[str]
    _measured: MeasuredCase | None = None

    @run_after("init", always_last=True)  # type: ignore[untyped-decorator]
    def choose_partitions(self) -> None:
        internals.restore_search_path()
        self.valid_systems, self.local = ["*"], False
        self.tags.add("site")
        own = getattr(self, "valid_prog_environs", [])
        if not any(valid_sysenv_comb(["*"], own).values()):
            self.valid_prog_environs = ["*"]
        if internals.is_reframe():
            context.require_own_settings()
            self.local = context.folder().site.is_local
            check = as_check(self, benchmark_name(self))
            self.descr = check.description
            if not bare_command().benchmarks(check):
                self.valid_systems = []

    @run_after("setup")  # type: ignore[untyped-decorator]
    def join_campaign(self) -> None:
        if internals.is_reframe():
            if self.local:  # That takes the partition's launcher away.
                self.job.launcher = getlauncher(system.LAUNCHER)()
            if not self.is_dry_run():
                self.job.case = self._measured = MeasuredCase(self)
                bare_command().adopt(self.job)

    @run_after("run")  # type: ignore[untyped-decorator]
    def require_good_records(self) -> None:
        if self._measured:
            self._measured.require_good_records()

    @run_before("performance", always_last=True)  # type: ignore[untyped-decorator]
    def report_fastest(self) -> None:
        """Give ReFrame the fastest run, where the check can take another variable.

        ReFrame refuses one beside `perf_patterns`, and where each one needs a reference.
        """
        if not self._measured or hasattr(self, "perf_patterns") or self.require_reference:
            return
        name, records = self._measured.benchmark, self._measured.records.values()
        own = (m for record in records for m in record["measurements"] if m["benchmark"] == name)
        fastest = min(run["seconds"] for each in own for run in each["runs"])
        unit = shown_unit("s", records)
        self.perf_variables[name] = sn.make_performance_function(lambda: fastest, unit)
