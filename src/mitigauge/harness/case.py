"""The hooks that make a ReFrame case one of a campaign's jobs."""

import inspect
import json
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.builtins import parameter, run_after, run_before
from reframe.core.exceptions import SanityError
from reframe.core.runtime import runtime

from mitigauge.cluster.survey import await_file, why_silent
from mitigauge.cluster.workspace import Workspace
from mitigauge.errors import InputError, MitigaugeError
from mitigauge.harness import internals, modules, scheduler, supplies
from mitigauge.harness.assignment import SYSTEM, assignment, give_up
from mitigauge.harness.catalogue import Entry
from mitigauge.harness.session import session
from mitigauge.harness.spec import Json, Spec
from mitigauge.node.job.workload import Skipped
from mitigauge.node.schema import Record
from mitigauge.paths import DATA
from mitigauge.plan.checks import Check
from mitigauge.settings.protocols import Size
from mitigauge.settings.site import Site

_GROUPS = assignment().groups if internals.is_reframe() else 1
#: By case. Kept off the case itself, which ReFrame copies and writes into its report.
_specs: dict[int, Spec] = {}


class Case(rfm.RegressionTestPlugin):  # type: ignore[misc]
    suite = "site"
    sources = ""
    program = ""
    version = 1
    placement = "node"
    variants: dict[str, Json] = {}
    make_target: str | None = ""
    prerun_cmds: list[str]
    descr: str

    node_group = parameter(range(_GROUPS)) if _GROUPS > 1 else 0

    @classmethod
    def offered(cls, site: Site) -> list[Check]:
        summary = (cls.__doc__ or "").strip().partition("\n")[0]
        variants = cls.variants or {cls.__name__: {}}
        return [Check(cls.__name__, cls.suite, summary, cls.placement, variants)]

    @staticmethod
    def inputs(site: Site, sizes: Json, folder: Path) -> Json:
        """What the program needs from the login side. `folder` is for files that nodes read."""
        return {}

    def as_check(self) -> Check:
        return self.offered(assignment().site)[0]

    def benchmarks_asked_for(self) -> list[str]:
        return session().benchmarks(self.as_check())

    def benchmark_sizes(self) -> dict[str, Size]:
        return supplies.sizes_of(assignment().folder, self.as_check())

    def amend_job(self, job: Json) -> None:
        """Lets a subclass change the instructions of its job."""

    @run_after("init", always_last=True)  # type: ignore[untyped-decorator]
    def choose_partitions(self) -> None:
        is_configured = runtime().system.name == SYSTEM
        if assignment().folder.plan.site_file and not is_configured:
            give_up(
                InputError(
                    "MITIGAUGE_SITE is set, but ReFrame is not using mitigauge's settings, and "
                    "would measure this machine.\n  Activate .venv, or add: "
                    f"-C {shlex.quote(str(DATA / 'reframe_settings.py'))}"
                )
            )
        self.valid_systems = ["*"] if self.benchmarks_asked_for() else []
        self.valid_prog_environs = ["*"]
        self.tags.add(self.suite)
        self.descr = getattr(self, "descr", "") or self.as_check().description
        self.local = assignment().site.is_local

    @run_after("setup")  # type: ignore[untyped-decorator]
    def take_order(self) -> None:
        sides = assignment().partitions
        side = sides.get(self.current_partition.name) or next(iter(sides.values()))
        spec = session().admit(self.as_check(), side, self.node_group, self.benchmark_sizes())
        if spec is None:
            self.skip(f"no node is to be measured in {side.label}")
        else:
            _specs[id(self)] = spec
        if self.job.scheduler.is_local:
            internals.sleep_through(self.job, lambda _: session().job_ended())
        if self.build_job and self.build_job.scheduler.is_local:
            internals.sleep_through(self.build_job, self._after_build)

    def _after_build(self, code: int) -> None:
        """ReFrame calls no hook after a build that failed."""
        if code:
            said = Path(self.stagedir, self.build_job.stderr).read_text(errors="replace")
            why = f"The build exited with {code}: {said.strip()[-2000:]}"
            self.spec().write_instead("failed", why)
        session().job_ended()

    @run_before("run", always_last=True)  # type: ignore[untyped-decorator]
    def write_job(self) -> None:
        spec, given = _specs[id(self)], assignment()
        job, nodes = self._instructions(spec), spec.order.nodes
        self.amend_job(job)
        space = Workspace(given.site, given.folder.work)
        command = space.command(
            "job.measuring", Path(self.stagedir, "mitigauge-job.json"), nodes, job
        )
        self.executable, self.executable_opts = "exec", [shlex.join(command)]
        self.modules.extend(modules.of_check(given.site, spec.check.name))
        self.prerun_cmds = [modules.AFTER_LOADING, *self.prerun_cmds]
        self.num_tasks, self.num_tasks_per_node, self.num_cpus_per_task = len(nodes), 1, None
        self.job.launcher = rfm.core.backends.getlauncher("local")()
        turns = spec.check.placement == "turns"
        feature = given.feature(spec.side)
        self.job.ticket = scheduler.Ticket(spec.side.label, feature, spec.purpose, nodes, turns)

    def _instructions(self, spec: Spec) -> Json:
        entry = Entry(spec.check, Path(inspect.getfile(type(self))).resolve(), type(self))
        program = supplies.program(entry, spec.folder.work)
        if self.is_dry_run():  # Nothing is built or fetched.
            return spec.as_json(program, self.version, {})
        try:
            if reason := spec.pointless():
                raise Skipped(reason)
            inputs = supplies.supply(spec.folder, entry, spec.sizes)
        except Skipped as reason:
            spec.write_instead("skipped", str(reason))
            self.skip(str(reason))
        except MitigaugeError as error:
            spec.write_instead("failed", str(error))
            session().exit_code = error.exit_code
            raise SanityError(str(error)) from None
        return spec.as_json(program, self.version, inputs)

    def spec(self) -> Spec:
        return _specs[id(self)]

    def read_record(self, *places: Path) -> Record:
        """The job's own word, never Slurm's: it calls a job complete on a wrongly booted node."""
        spec = self.spec()
        ending = self.job.ticket.ending or f"The job exited with {self.job.exitcode}."
        places = places or (spec.path, spec.folder.path / "records" / spec.path.name)
        if (data := await_file(places, ending)) is not None:
            record: Record = json.loads(data)
            return record
        why = why_silent(ending, Path(self.stagedir, self.job.stderr))
        if "CANCELLED" in ending and spec.follows_wrong_state():
            why = "It was not run, because an earlier job found a node in the wrong state."
        return spec.write_lost(why, None if self.local else self.job.jobid)

    def insist_on(self, record: Record) -> Any:
        if record["status"] == "skipped":
            self.skip(record["reason"])
        if record["status"] != "ok":
            raise SanityError(record["reason"])
        self.spec().keep_fastest(record)
        return True

    @run_before("performance", always_last=True)  # type: ignore[untyped-decorator]
    def report_fastest(self) -> None:
        """Not beside perf_patterns, which exclude it, nor where each figure needs a reference."""
        if self.is_dry_run() or hasattr(self, "perf_patterns") or self.require_reference:
            return
        spec = self.spec()
        for name in spec.check.variants:  # Some may have been skipped.
            self.perf_variables.pop(name, None)
        self.declare_fastest(spec.fastest, "s (emulated)" if spec.is_emulated else "s")

    def declare_fastest(self, benchmarks: Iterable[str], unit: str) -> None:
        """Each benchmark's fastest run, on any of the job's nodes, is a performance variable."""
        for name in benchmarks:
            self.perf_variables[name] = sn.make_performance_function(self._fastest, unit, name)

    def _fastest(self, benchmark: str) -> float:
        return self.spec().fastest[benchmark]
