"""Takes a site's cases through ReFrame's pipeline, on the nodes of one architecture.

The job of a build or fixture runs once a campaign. Later its folder is put back, and only its hooks
run again.
"""

import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reframe.core.exceptions import (
    ExpectedFailureError,
    PerformanceError,
    SkipTestError,
    UnexpectedSuccessError,
)

from mitigauge.campaign import building, staging
from mitigauge.campaign.architectures import architectures, prepared_file
from mitigauge.errors import MeasurementError
from mitigauge.harness import internals
from mitigauge.harness.dispatch import command_for
from mitigauge.harness.suite.loading import stage_under
from mitigauge.harness.suite.shape import shape_of
from mitigauge.node.job import folders
from mitigauge.node.job.workload import Skipped
from mitigauge.node.schema import Process
from mitigauge.store.folder import Folder


class BuildFailed(MeasurementError):
    """A check's build exited with an error. The message says where its files are."""


def outcome_of(error: Exception) -> tuple[str, str]:
    """Return the status and the reason to record for a case that raised an exception."""
    if isinstance(error, Skipped | SkipTestError | ExpectedFailureError):
        return "skipped", str(error) or "The check skipped itself."
    is_plain = type(error).__module__.startswith(("reframe", "mitigauge"))
    return "failed", str(error) if is_plain else f"The check's code failed: {error!r}"


def stopping_at_failed_modules(script: str) -> str:
    """Make a script exit when a module fails to load. It could run another program otherwise."""
    return re.sub(r"(?m)^module (load|restore) [^\n\\#;&|]*$", r"\g<0> || exit", script)


@dataclass(frozen=True)
class SavedJobs:
    """Runs the job of each build and fixture once, and saves its stage folder and exit code."""

    folder: Folder
    architecture: str
    #: False once the nodes may have left production.
    may_run: bool
    #: The changes of a configuration that has builds of its own.
    process: Process | None = None

    def forget_failures(self) -> None:
        """Remove the jobs that failed, so that a resumed campaign tries them again."""
        for code in self._home.glob("*/*/exit"):
            if code.read_text() != "0":
                shutil.rmtree(code.parent)

    @property
    def _home(self) -> Path:
        return self.place("jobs")

    def place(self, name: str) -> Path:
        """Return a folder that belongs to this architecture and these builds."""
        own = "-".join(filter(None, [name, staging.build_name(self.process)]))
        return prepared_file(self.folder, self.architecture).with_name(own)

    def take_over(self, test: Any, job: Any) -> None:
        """Have a job run once, with the configuration's modules and variables after the check's."""
        internals.take_over(job, lambda: self.run(test, job))
        if self.process:
            changes = staging.changing_a_build(self.folder, self.process, Path(test.stagedir))
            internals.begin_with(job, " && ".join(changes) + " || exit")

    def run(self, test: Any, job: Any) -> None:
        """Run a job, or put back what it left the first time. Raise BuildFailed if need be."""
        stage, is_build = Path(test.stagedir), job is test.build_job
        saved = self._home / test.current_environ.name / f"{test.unique_name}.{job.script_filename}"
        if (saved / "exit").exists():
            folders.fill(stage, saved / "files")
        elif self.may_run:
            code = self._execute(test, job, stage, is_build)
            folders.fill(saved / "files", stage)
            (saved / "exit").write_text(str(code))
        else:
            raise MeasurementError(f"{test.name} was not prepared in the production boot.")
        code = int((saved / "exit").read_text())
        internals.mark_ended(job, code, architectures(self.folder)[self.architecture][:1])
        if code and is_build:
            said = [(stage / name).read_text(errors="replace") for name in (job.stderr, job.stdout)]
            hint = " To build on the login node, set build_on_login for it in the site file."
            raise BuildFailed(
                f"The build of {test.name} exited with {code}: "
                f"{(said[0].strip() or said[1].strip())[-2000:]}\n"
                f"Its files are in {saved / 'files'}.{'' if self.folder.site.is_local else hint}"
            )

    def _execute(self, test: Any, job: Any, stage: Path, is_build: bool) -> int:
        site, script = self.folder.site, stage / job.script_filename
        script.write_text(stopping_at_failed_modules(script.read_text()))
        streams = f">{shlex.quote(job.stdout)} 2>{shlex.quote(job.stderr)} </dev/null"
        command = f"cd {shlex.quote(str(stage))} && {shlex.join(command_for(script))} {streams}"
        on_login = is_build and site.reframe.of(type(test).__name__).build_on_login
        if site.is_local or test.local or on_login:
            return subprocess.call(["bash", "-c", command])
        shape = shape_of(job, test.current_partition.processor, site)
        among = architectures(self.folder)[self.architecture]
        if shape.nodes > len(among):
            raise Skipped(f"{test.name} needs {shape.nodes} nodes, and there are {len(among)}.")
        nodes = building.working_nodes(self.folder, among, shape.nodes)
        options = shape.sbatch_options(site, building.production_feature(self.folder))
        path = f'PATH="$PATH":{shlex.quote(site.slurm.bin)}; ' if site.slurm.bin else ""
        purpose = f"preparing {type(test).__name__}"
        return building.run_in_production(self.folder, path + command, nodes, purpose, options)


class Pipeline:
    """Runs the stages of cases and their dependencies, with one set of builds."""

    def __init__(self, saved: SavedJobs):
        self._saved = saved
        #: It is always the same, since what is built there can hold its own path.
        self.stage = saved.place("stage")
        #: The dependencies that are finished, each with its error.
        self._finished: dict[Any, Exception | None] = {}

    def written(self, case: Any, stage: Path, flexible_nodes: int) -> Any:
        """Return a copy of a case that has been taken as far as the writing of its script."""
        for dependency in case.deps:
            self.finish(dependency, flexible_nodes)
        copy = internals.copy_of(case)
        stage_under(stage)
        self._build(copy, flexible_nodes)
        internals.take_over(copy.check.job, lambda: None)
        copy.check.run()
        return copy

    def finish(self, case: Any, flexible_nodes: int) -> None:
        """Run a fixture or dependency to its end, once. Raise its error each time it is needed."""
        if case not in self._finished:
            for dependency in case.deps:
                self.finish(dependency, flexible_nodes)
            try:
                self._finished[case] = None
                self._run(case, flexible_nodes)
            except Exception as error:
                status, reason = outcome_of(error)
                kind = Skipped if status == "skipped" else MeasurementError
                if not isinstance(error, BuildFailed):
                    reason += f"\nIts files are in {case.check.stagedir}."
                self._finished[case] = kind(f"It needs {case.check.name}: {reason}")
        if failure := self._finished[case]:
            raise failure

    def _run(self, case: Any, flexible_nodes: int) -> None:
        case.prepare()
        stage_under(self.stage)
        self._build(case, flexible_nodes)
        test = case.check
        if test.job:
            self._saved.take_over(test, test.job)
        for stage in (test.run, test.run_wait, test.sanity):
            stage()
        try:
            test.performance()
        except (PerformanceError, ExpectedFailureError, UnexpectedSuccessError):
            return  # Its references are not what is asked here.

    def _build(self, case: Any, flexible_nodes: int) -> None:
        test = case.check
        test.setup(case.partition, case.environ, sched_flex_alloc_nodes=flexible_nodes)
        if test.build_job:
            self._saved.take_over(test, test.build_job)
        test.compile()
        test.compile_wait()
