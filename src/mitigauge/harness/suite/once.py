"""Builds and fixtures. Each job runs once a campaign; from then on its folder is put back."""

import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mitigauge.campaign import building, staging
from mitigauge.campaign.architectures import architectures, prepared_file
from mitigauge.errors import MeasurementError
from mitigauge.harness import internals
from mitigauge.harness.suite.shape import shape_of
from mitigauge.node.job import folders
from mitigauge.node.job.workload import Skipped
from mitigauge.node.schema import Process
from mitigauge.store.folder import Folder


def stopping_at_failed_modules(script: str) -> str:
    """ReFrame's scripts go on, and would run whatever program of that name they find."""
    return re.sub(r"(?m)^module (load|restore) [^\n\\#;&|]*$", r"\g<0> || exit", script)


def command_for(script: Path) -> list[str]:
    """By its #! line, since the folder may not allow programs."""
    with script.open() as file:
        return [*file.readline().removeprefix("#!").split(), str(script)]


@dataclass(frozen=True)
class Once:
    folder: Folder
    architecture: str
    #: False once the nodes may have left production.
    may_run: bool
    #: That of a configuration with builds of its own.
    process: Process | None = None

    def forget_failures(self) -> None:
        """So that a resumed campaign tries them again."""
        for code in self._home.glob("*/*/exit"):
            if code.read_text() != "0":
                shutil.rmtree(code.parent)

    @property
    def _home(self) -> Path:
        return self.place("jobs")

    def place(self, name: str) -> Path:
        """Returns a folder that belongs to this architecture and these builds."""
        own = "-".join(filter(None, [name, staging.build_name(self.process)]))
        return prepared_file(self.folder, self.architecture).with_name(own)

    def take_over(self, test: Any, job: Any) -> None:
        """Has a job run once, with the configuration's modules and variables after the check's."""
        internals.take_over(job, lambda: self.run(test, job))
        if self.process:
            changes = staging.changing_a_build(self.folder, self.process, Path(test.stagedir))
            internals.begin_with(job, " && ".join(changes) + " || exit")

    def run(self, test: Any, job: Any) -> None:
        """In place of the job's submission. A build that fails raises MeasurementError."""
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
            raise MeasurementError(
                f"The build of {test.name} exited with {code}: "
                f"{(said[0].strip() or said[1].strip())[-2000:]}\n"
                f"Its files are in {saved / 'files'}.{hint * (not self.folder.site.is_local)}"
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
