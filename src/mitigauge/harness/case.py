"""The hooks that make a ReFrame case one of a campaign's jobs."""

import inspect
import shlex
from collections.abc import Iterable
from pathlib import Path

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.builtins import parameter, run_after, run_before
from reframe.core.exceptions import SanityError

from mitigauge.campaign import staging
from mitigauge.campaign.checks import Check
from mitigauge.errors import MitigaugeError
from mitigauge.harness import context, internals, modules
from mitigauge.harness.bare import bare_command
from mitigauge.harness.job import CaseJob
from mitigauge.jobs.queue import Ending
from mitigauge.node.job.workload import Skipped
from mitigauge.node.schema import Record, Values
from mitigauge.settings.protocols import Size
from mitigauge.settings.site import Site

_GROUPS = len(context.folder().groups) if internals.is_reframe() else 1


class Case(rfm.RegressionTestPlugin):  # type: ignore[misc]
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
    prerun_cmds: list[str]
    descr: str

    node_group = parameter(range(_GROUPS)) if _GROUPS > 1 else 0

    @classmethod
    def offered(cls, site: Site) -> list[Check]:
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
        """What the program needs from the login side. `folder` is for files that nodes read."""
        return {}

    def inputs_of_case(self, label: str) -> Values:
        """Returns more inputs, which differ from case to case and between configurations."""
        return {}

    def as_check(self) -> Check:
        return self.offered(context.folder().site)[0]

    def benchmarks_asked_for(self) -> list[str]:
        if step := context.given_step():
            return [name for name in self.as_check().variants if name in step.units]
        return bare_command().benchmarks(self.as_check())

    def benchmark_sizes(self) -> dict[str, Size]:
        return staging.sizes_of(context.folder(), self.as_check())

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
        folder, check = context.folder(), self.as_check()
        label = context.label_of(self.current_partition.name)
        group, given = folder.groups[self.node_group], context.given_step()
        step = (
            given.on(group, check.variants) if given else bare_command().step(check, label, group)
        )
        self.skip_if(not step.units, f"no node is to be measured in {label}")
        stage, sizes = Path(self.stagedir), self.benchmark_sizes()
        log = stage / self.job.stderr
        self.job.case = CaseJob(folder, check, self.node_group, step, sizes, stage, log)
        if self.job.scheduler.is_local:
            internals.sleep_through(self.job, self._after_local_job)

    def _after_local_job(self, code: int) -> None:
        self.job.case.ending = Ending(f"The job exited with {code}.")
        if context.given_step():  # Any output wakes the mitigauge that started this ReFrame.
            print("A job has ended.", flush=True)
        else:
            bare_command().session().tell_news()

    @run_before("run", always_last=True)  # type: ignore[untyped-decorator]
    def write_job(self) -> None:
        job: CaseJob = self.job.case
        if not self.is_dry_run():  # That builds and fetches nothing.
            self._stage(job)
        job.version = self.version
        job.own_inputs = {label: self.inputs_of_case(label) for label in job.labels}
        self.executable, self.executable_opts = "exec", [shlex.join(job.prepare(job.step))]
        self.modules.extend(job.folder.site.modules_of(job.check.name))
        self.prerun_cmds = [modules.AFTER_LOADING, *self.prerun_cmds]
        self.num_tasks, self.num_tasks_per_node = len(job.step.nodes), 1
        self.num_cpus_per_task = None
        self.job.launcher = rfm.core.backends.getlauncher("local")()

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
            if not context.given_step():
                bare_command().exit_code = error.exit_code
            raise SanityError(str(error)) from None

    def require_good_record(self) -> bool:
        record: Record = self.job.case.record()
        self.skip_if(record["status"] == "skipped", record["reason"])
        if record["status"] != "ok":
            raise SanityError(record["reason"])
        return True

    @run_before("performance", always_last=True)  # type: ignore[untyped-decorator]
    def report_fastest(self) -> None:
        """Not beside perf_patterns, which exclude it, nor where each figure needs a reference."""
        if self.is_dry_run() or hasattr(self, "perf_patterns") or self.require_reference:
            return
        record: Record = self.job.case.record()
        for name in self.job.case.check.variants:  # Some may have been skipped.
            self.perf_variables.pop(name, None)
        for each in record["measurements"]:
            if each["runs"]:
                unit = (each["unit"] or "s") + " (emulated)" * record["emulated"]
                self.declare_fastest([each["benchmark"]], unit)

    def declare_fastest(self, benchmarks: Iterable[str], unit: str) -> None:
        """Each benchmark's fastest run, on any of the job's nodes, is a performance variable."""
        for name in benchmarks:
            self.perf_variables[name] = sn.make_performance_function(self._fastest, unit, name)

    def _fastest(self, benchmark: str) -> float:
        record: Record = self.job.case.record()
        own = (each for each in record["measurements"] if each["benchmark"] == benchmark)
        best = min((run for each in own for run in each["runs"]), key=lambda run: run["seconds"])
        return float(best["value"] if "value" in best else best["seconds"])
