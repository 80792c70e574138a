"""The base class of mitigauge's own checks. Its hooks make each case one of a campaign's jobs."""

import inspect
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.backends import getlauncher
from reframe.core.builtins import parameter, run_after, run_before, sanity_function, variable
from reframe.core.exceptions import SanityError

from mitigauge.campaign import staging
from mitigauge.campaign.checks import Check
from mitigauge.campaign.step import BootStep
from mitigauge.errors import MitigaugeError
from mitigauge.harness import context, internals, system
from mitigauge.harness.bare import bare_command
from mitigauge.harness.dispatch import JobRequest, Submission
from mitigauge.harness.job import CaseJob, shown_unit
from mitigauge.jobs.options import access
from mitigauge.jobs.queue import Ending
from mitigauge.node.job.workload import Skipped
from mitigauge.node.schema import Record, Values
from mitigauge.settings.protocols import Size, size
from mitigauge.settings.site import Site
from mitigauge.switch.methods import switch_of

_GROUPS = len(context.folder().groups) if context.has_campaign() else 1


class BenchmarkCase(JobRequest):
    """A case of a Benchmark. It has one job on a group of nodes, which writes its own record."""

    def __init__(self, job: CaseJob, reframe_job: Any):
        self.job, self.step, self._reframe_job = job, job.step, reframe_job
        self.takes_turns = job.check.placement == "turns"

    def start(self) -> Submission:
        job, site, options = self.job, self.job.folder.site, []
        job.prepare(self.step)
        # The script asks for its partition's feature, and an attempt can have another.
        if self.step.feature != context.feature_of(self.step.label):
            options = access(site, switch_of(site).constraint(self.step.feature))
        script, output = self._reframe_job.script_filename, self._reframe_job.stdout
        return Submission(job.stage / script, options, job.stage / output)

    def refused(self, submission: Submission, error: MitigaugeError) -> None:
        """Leave the job as one that was lost, so that it is tried again."""

    def finish(self) -> bool:
        job = self.job
        job.record()
        if job.number:
            internals.mark_submitted(self._reframe_job, job.number)
        if job.exit_code is not None:
            internals.mark_ended(self._reframe_job, job.exit_code, job.step.nodes)
        internals.mark_times(self._reframe_job, job.submitted_at)
        return True

    # The rest is for the bare command: see bare.BareCase.

    def expect(self) -> None:
        """Do nothing, since the step has been known since the setup stage."""

    def requests(self, part: BootStep) -> list[JobRequest]:
        self.step = part
        return [self]

    def is_measured(self) -> bool:
        return bool(self.job.record()["measurements"])

    def abandon(self, reason: str) -> None:
        self.job.ending = self.job.ending or Ending(reason)


class Benchmark(rfm.RunOnlyRegressionTest):  # type: ignore[misc]
    """A fixed amount of work, which a generator `runs(task)` times and proves on the nodes.

    docs/development.md says how to write one.
    """

    suite = "site"
    sources = ""
    program = ""
    version = 1
    placement = "node"
    variants: dict[str, Values] = {}
    make_target: str | None = ""
    #: The least value of a variable, where that is not 1.
    least: dict[str, float] = {}
    #: Whether one process makes all the runs, and about how long that takes to start.
    one_process = False
    start_seconds = 0.0
    #: By protocol, the values of the check's variables. It must be a literal.
    protocols: dict[str, Values] = {}
    prerun_cmds: list[str]
    descr: str

    sourcesdir = None
    runs = variable(int)
    warmups = variable(int)
    node_group = parameter(range(_GROUPS)) if _GROUPS > 1 else 0

    @classmethod
    def offered(cls, site: Site) -> list[Check]:
        """Return what the rest of mitigauge needs to know of this class."""
        check = Check(
            name=cls.__name__,
            suite=cls.suite,
            description=(cls.__doc__ or "").strip().partition("\n")[0],
            placement=cls.placement,
            variants=cls.variants or {cls.__name__: {}},
            file=Path(inspect.getfile(cls)).resolve(),
            sources=cls.sources,
            program=cls.program,
            make_target=cls.make_target,
            least=cls.least,
            inputs=cls.inputs,
            one_process=cls.one_process,
            start_seconds=cls.start_seconds,
            # The other folders' Makefiles build helpers, and not what is timed.
            is_built_from_source=cls.sources == "micro",
        )
        return [check]

    @staticmethod
    def inputs(site: Site, sizes: Values, folder: Path) -> Values:
        """Return what the program needs from the login node. Nodes can read files in `folder`."""
        return {}

    def inputs_of_case(self, label: str) -> Values:
        """Return more inputs, which differ from case to case and between configurations."""
        return {}

    def as_check(self) -> Check:
        return self.offered(context.folder().site)[0]

    def benchmarks_asked_for(self) -> list[str]:
        if assignment := context.assignment():
            return [name for name in self.as_check().variants if name in assignment.step.units]
        return bare_command().benchmarks(self.as_check())

    def planned_sizes(self) -> dict[str, Size]:
        """Return each benchmark's size as the protocol and the site file give it."""
        return staging.sizes_of(context.folder(), self.as_check())

    def benchmark_sizes(self) -> dict[str, Size]:
        """Return each benchmark's size. A variable that -S or a hook has set holds for them all."""
        sizes, usual = self.planned_sizes(), self._protocols_own
        now = {key: getattr(self, key) for each in sizes.values() for key in each.variables}
        changed = {key: value for key, value in now.items() if usual.get(key) != value}
        return {name: each.but(**changed) for name, each in sizes.items()}

    @run_after("init")  # type: ignore[untyped-decorator]
    def set_variables(self) -> None:
        """Set the variables that -S has not, from the protocol and the site file."""
        check, folder = self.as_check(), context.folder()
        values: Values = {}
        for benchmark in (*check.variants, ""):
            values |= size(folder.site, folder.plan.protocol, check.name, benchmark).variables
        self._protocols_own = {key: values[key] for key in values if not hasattr(self, key)}
        for key, value in self._protocols_own.items():
            setattr(self, key, value)
        self._declare_fastest(self.benchmarks_asked_for(), "s")

    @run_after("init", always_last=True)  # type: ignore[untyped-decorator]
    def choose_partitions(self) -> None:
        context.require_own_settings()
        self.valid_systems = ["*"] if self.benchmarks_asked_for() else []
        self.valid_prog_environs = ["*"]
        self.tags.add(self.as_check().suite)
        self.descr = getattr(self, "descr", "") or self.as_check().description
        self.local = context.folder().site.is_local

    @run_after("setup")  # type: ignore[untyped-decorator]
    def join_campaign(self) -> None:
        folder, check, assignment = context.folder(), self.as_check(), context.assignment()
        label, group = context.label_of(self.current_partition.name), folder.groups[self.node_group]
        if assignment:
            step = assignment.step.on(group, check.variants)
        else:
            step = bare_command().step(check, label, group)
        self.skip_if(not step.units, f"no node is to be measured in {label}")
        stage, sizes = Path(self.stagedir), self.benchmark_sizes()
        job = CaseJob(folder, check, self.node_group, step, sizes, stage, stage / self.job.stderr)
        self.job.case = BenchmarkCase(job, self.job)
        if not assignment:
            bare_command().adopt(self.job)

    @run_before("run", always_last=True)  # type: ignore[untyped-decorator]
    def write_job(self) -> None:
        job: CaseJob = self.job.case.job
        if not self.is_dry_run():  # That builds and fetches nothing.
            self._stage(job)
        job.version = self.version
        job.own_inputs = {label: self.inputs_of_case(label) for label in job.labels}
        self.executable, self.executable_opts = "exec", [shlex.join(job.prepare(job.step))]
        self.modules.extend(job.folder.site.modules_of(job.check.name))
        self.prerun_cmds = [system.AFTER_MODULES, *self.prerun_cmds]
        self.num_tasks, self.num_tasks_per_node = len(job.step.nodes), 1
        self.num_cpus_per_task = None
        self.job.launcher = getlauncher("local")()

    def _stage(self, job: CaseJob) -> None:
        try:
            if reason := job.why_pointless():
                raise Skipped(reason)
            job.inputs = staging.stage(job.folder, job.check, job.sizes)
        except Skipped as reason:
            job.give_up("skipped", str(reason))
            self.skip(str(reason))
        except MitigaugeError as error:
            job.give_up("failed", str(error))
            if not context.assignment():
                bare_command().exit_code = error.exit_code
            raise SanityError(str(error)) from None

    @sanity_function  # type: ignore[untyped-decorator]
    def record_is_good(self) -> bool:
        record: Record = self.job.case.job.record()
        self.skip_if(record["status"] == "skipped", record["reason"])
        if record["status"] != "ok":
            raise SanityError(record["reason"])
        return True

    @run_before("performance", always_last=True)  # type: ignore[untyped-decorator]
    def report_fastest(self) -> None:
        """Give ReFrame each result's fastest run, where the check can take more variables.

        ReFrame refuses them beside `perf_patterns`, and where each one needs a reference.
        """
        if self.is_dry_run() or hasattr(self, "perf_patterns") or self.require_reference:
            return
        job: CaseJob = self.job.case.job
        record = job.record()
        for name in job.check.variants:  # Some may have been skipped.
            self.perf_variables.pop(name, None)
        for each in record["measurements"]:
            if each["runs"]:
                self._declare_fastest([each["benchmark"]], shown_unit(each["unit"], [record]))

    def _declare_fastest(self, benchmarks: Iterable[str], unit: str) -> None:
        """Make each benchmark's fastest run, on any of the job's nodes, a performance variable."""
        for name in benchmarks:
            self.perf_variables[name] = sn.make_performance_function(self._fastest, unit, name)

    def _fastest(self, benchmark: str) -> float:
        record: Record = self.job.case.job.record()
        own = (each for each in record["measurements"] if each["benchmark"] == benchmark)
        best = min((run for each in own for run in each["runs"]), key=lambda run: run["seconds"])
        return float(best["value"] if "value" in best else best["seconds"])
