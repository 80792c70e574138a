"""Runs a site's job script in the shape that it asks for, on one node or group of nodes.

The script's launch line is repeated and timed. The record is held back until the check's own
functions have judged each run on the login node.
"""

import hashlib
import math
import re
import secrets
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mitigauge.campaign import staging
from mitigauge.campaign.checks import Check
from mitigauge.campaign.step import BootStep
from mitigauge.errors import MitigaugeError
from mitigauge.harness import system
from mitigauge.harness.dispatch import JobRequest, Submission, command_for
from mitigauge.harness.job import CaseJob
from mitigauge.harness.suite.judging import Judge, NeedsFreshStart
from mitigauge.harness.suite.pipeline import outcome_of, stopping_at_failed_modules
from mitigauge.harness.suite.shape import shape_of
from mitigauge.node.job import folders
from mitigauge.node.job.changed import UNCHANGED, shell_commands
from mitigauge.node.job.measuring import settle
from mitigauge.node.job.workload import Skipped
from mitigauge.node.schema import Record, Values
from mitigauge.node.slurm.client import SlurmRefused
from mitigauge.store.folder import Folder

#: Slurm's words for a shape that these nodes cannot give.
_IMPOSSIBLE = "node configuration|Invalid feature|generic resource|More processors|can not be sat"
_PARALLEL = re.compile(r"\b(srun|mpirun|mpiexec|ibrun|aprun|jsrun|lrun|upcrun|upcxx-run)\b")


def one_by_one(step: BootStep, benchmark: str) -> list[BootStep]:
    """Split a benchmark's part of a step into one step for each unit."""
    units = step.units.get(benchmark, ())
    return [step.model_copy(update={"units": {benchmark: [unit]}}) for unit in units]


def held_job(folder: Folder, check: Check, step: BootStep, keep: Path = Path()) -> CaseJob:
    """Return a job that leaves its record, and the output of its runs, in `keep`."""
    group = next(n for n, nodes in enumerate(folder.groups) if step.nodes[0] in nodes)
    sizes = staging.sizes_of(folder, check)
    return CaseJob(folder, check, group, step, sizes, keep, keep / "job.log", is_held=True)


class CheckScript:
    """The script that ReFrame has written for a case. Raises Skipped if it cannot be honoured."""

    def __init__(self, folder: Folder, check: Check, benchmark: str, test: Any, case: Any = None):
        self.folder, self.check, self.test = folder, check, test
        #: A check finds its dependencies only while ReFrame's case is alive.
        self._case = case
        self.shape = shape_of(test.job, test.current_partition.processor, folder.site)
        self._launcher = test.job.launcher.run_command(test.job)
        self.program = " ".join([test.executable, *test.executable_opts])
        self._line, self._stage = f"{self._launcher} {self.program}".strip(), Path(test.stagedir)
        self._script = (self._stage / test.job.script_filename).read_text()
        self._refuse_other_shape()
        self.programs = staging.program(check, folder.work).parent
        self._script = self._repeating(self.programs / "repeat.sh")
        self.home = self._stage.with_name(f"{self._stage.name}.{secrets.token_hex(4)}")
        self._unused = self.home / "unused"
        name = hashlib.sha256(benchmark.encode()).hexdigest()[:16]
        #: This file exists once any job has shown that each run needs a fresh start.
        self._fresh_mark = folder.work / "suite" / f"fresh-start-{name}"
        #: Whether some output is kept, because a run failed.
        self.has_failed = False
        #: By label, the configurations that take turns with this one and have builds of their own:
        #: each one's script, or the status and reason that stand in for it.
        self.others: dict[str, CheckScript | tuple[str, str]] = {}

    def _refuse_other_shape(self) -> None:
        test, site, partition = self.test, self.folder.site, self.test.current_partition
        if test.local and not site.is_local:
            raise Skipped("It asks to run on the login node, which is not measured.")
        if self._line.endswith("&"):
            raise Skipped("Its launch line ends in &, so there is nothing to time.")
        by_option = re.search(r"(^| )(-G|--gpus|--gres[= ]gpu)", " ".join(self.shape.options))
        has_gpus = not site.is_local or partition.select_devices("gpu")
        if (test.num_gpus_per_node or by_option) and not has_gpus:
            raise Skipped("It asks for GPUs, and ReFrame's settings give this machine none.")
        cpus, present = test.num_cpus_per_task or 1, partition.processor.num_cpus
        if site.is_local and present and cpus > present:
            raise Skipped(f"It asks for {cpus} CPUs for a task, and this machine has {present}.")
        unknown = [name for name in test.extra_resources if name not in partition.resources]
        if unknown and not (site.is_local or site.reframe.settings):
            raise Skipped(f"It asks for the resource {unknown[0]}, which needs [reframe] settings.")

    def why_not_on(self, nodes: Sequence[str]) -> str | None:
        if len(nodes) == self.shape.nodes:
            return None
        return f"One run needs {self.shape.nodes} nodes of one architecture, and there are too few."

    def require_fresh_start(self) -> None:
        """Give each run a fresh start from now on, in every job of this benchmark."""
        self._fresh_mark.parent.mkdir(exist_ok=True)
        self._fresh_mark.touch()

    def clear(self) -> None:
        """Remove the output of the runs, unless one has failed."""
        if not self.has_failed:
            shutil.rmtree(self.home, ignore_errors=True)

    def ready(self, keep: Path) -> Values:
        """Put the stage folder as it was before any run, and return the program's inputs."""
        if not self._unused.exists():
            (self._stage / self.test.job.script_filename).write_text(self._script)
            folders.fill(self._unused, self._stage)
        else:
            folders.fill(self._stage, self._unused)
        keep.mkdir(exist_ok=True)
        (keep / "begun").touch()
        # Each trial runs the script anew, and every configuration must then do the same work.
        has_trials = any(each.beside for each in self.folder.plan.configurations)
        is_asked = self.folder.site.reframe.of(self.check.name).fresh_start
        self._is_fresh = has_trials or is_asked or self._fresh_mark.exists()
        return self._inputs(keep)

    def prove(self, record: Record, keep: Path) -> bool:
        """Judge a record's runs by the check's own functions. Return False if one failed."""
        measurements = []
        for whole in record["measurements"]:
            if whole["status"] == "ok":
                judge = Judge(
                    self.test, self.folder.site, whole, keep, self._unused, self._is_fresh
                )
                parts = judge.measurements()
                is_later_run = judge.has_good_first_run
            else:
                # The node saves each run's output as it passes, and before.out at the end.
                parts = [whole]
                is_later_run = (keep / "run-1.out").exists() and not (keep / "before.out").exists()
            for part in parts:
                if part["status"] == "failed":
                    part["reason"] = f"{part['reason']}\n{self._keep_failed(keep, is_later_run)}"
            measurements += parts
        record["measurements"] = measurements
        return all(each["status"] != "failed" for each in measurements)

    def _keep_failed(self, keep: Path, is_later_run: bool) -> str:
        """Save the stage folder of a run that failed, and return what to tell the user."""
        folders.fill(keep / "failed", self._stage)
        advice = f"Its output is in {keep / 'failed'}."
        if is_later_run and not self._is_fresh:
            advice += (
                " If a run cannot follow another in one folder, set fresh_start = true under "
                f"[reframe.check.{self.check.name}]."
            )
        return advice

    def _repeating(self, repeat: Path) -> str:
        """Return the script with its launch line handed to repeat.sh."""
        after = "".join(f"{line}\n" for line in self.test.postrun_cmds)
        before = self._script.removesuffix(f"{self._line}\n{after}")
        if before == self._script:
            raise Skipped("Its launch line changes each time that it is asked for.")
        parts = {
            "launcher": self._launcher,
            "program": self.program,
            "executable": "".join(self.test.executable.split()[:1]),
        }
        line = "".join(f"mitigauge_{key}={shlex.quote(text)}\n" for key, text in parts.items())
        line += f". {shlex.quote(str(repeat))}\n"
        before = before.replace(f"{system.BEFORE_MODULES}\n", "")
        return stopping_at_failed_modules(before) + line + after

    def _inputs(self, keep: Path) -> Values:
        job = self.test.job
        return {
            "script": command_for(self._stage / job.script_filename),
            "stage": str(self._stage),
            "unused_stage": str(self._unused),
            "keep": str(keep),
            "out": job.stdout,
            "err": job.stderr,
            "fresh_start": self._is_fresh,
            "ranks_per_node": self.shape.tasks_per_node,
            "launched_ranks": self.shape.tasks if _PARALLEL.search(self._launcher) else 0,
            "work": self._work(),
        }

    def _work(self) -> Values:
        """Return what must agree across a comparison, without the values that are as usual."""
        test, shape = self.test, self.shape
        setting = [*map(str, test.modules), *test.prerun_cmds, *test.job.launcher.options]
        setting += [f"{name}={value}" for name, value in test.env_vars.items()]
        environ = test.current_environ
        setting += [*environ.modules, *environ.prepare_cmds]
        setting += [f"{name}={value}" for name, value in environ.env_vars.items()]
        digest = hashlib.sha256(self._anywhere("\n".join(setting)).encode()).hexdigest()[:8]
        command = self._anywhere(" ".join([test.executable, *test.executable_opts]))
        work = {
            "command": ["bash", "-c", command],
            "ranks": shape.tasks > 1 and shape.tasks,
            "nodes": shape.nodes > 1 and shape.nodes,
            "cpus_per_task": test.num_cpus_per_task,
            "gpus_per_node": test.num_gpus_per_node,
            "environment": test.current_environ.name != "builtin" and test.current_environ.name,
            "prerun_sha256": bool(setting) and digest,
            "fresh_start": self._is_fresh,
        }
        return {key: value for key, value in work.items() if value}

    def _anywhere(self, text: str) -> str:
        """Take the stage folders' paths out of a text, since they differ from job to job."""
        text = text.replace(str(self._stage), ".")
        cases = (
            rf"(/[\w-]+/stage[\w-]*)?/{re.escape(self.test.current_system.name)}(/[^/]+){{2}}/\w+"
        )
        for root in (self.folder.work / "suite", self._stage.parents[3]):
            text = re.sub(re.escape(str(root)) + cases, "..", text)
        return text


def _has_several_commands(line: str) -> bool:
    unquoted = re.sub(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", "", line, flags=re.DOTALL)
    return bool(re.search(r"[;|\n]|&&", unquoted))


class ScriptRequest(JobRequest):
    """Asks for one job of a site's check. Its step has one benchmark and one unit."""

    def __init__(
        self, folder: Folder, check: Check, step: BootStep, write: Callable[[], CheckScript]
    ):
        """`write` is called when the job's time has come. What it raises goes into a record."""
        self.step, self._folder, self._check, self._write = step, folder, check, write
        # The login node judges a job before it has the next check run on those nodes.
        (self.batch,) = step.units
        is_asked = folder.site.reframe.of(check.name).take_turns
        self.takes_turns = check.placement == "turns" or is_asked
        self.script: CheckScript | None = None
        #: Whether the job's record is in the campaign.
        self.is_over = False

    def start(self) -> Submission | None:
        folder, step, site = self._folder, self.step, self._folder.site
        try:
            self.script = script = self.script or self._write()
        except Exception as error:  # The check's own hooks run here.
            self.job = held_job(folder, self._check, step)
            self.job.give_up(*outcome_of(error))
            return None
        keep = script.home / secrets.token_hex(4)
        self.job = job = held_job(folder, self._check, step, keep)
        if reason := script.why_not_on(step.nodes) or job.why_pointless():
            job.give_up("skipped", reason)
            return None
        staging.stage(folder, self._check, job.sizes)
        keep.mkdir(parents=True)
        job.inputs = {"job_environment": str(keep / "environment")}
        job.own_inputs = {label: self._inputs_of(script, label) for label in job.labels}
        file, command = keep / "job.sh", shlex.join(job.prepare(step))
        first = shlex.quote(str(script.programs / "job.sh"))
        file.write_text(f"#!/bin/bash\n. {first}\nexec {command}\n")
        options = script.shape.sbatch_options(site, step.feature)
        options += [f"--time={math.ceil(site.limits.job_minutes)}", f"--output={job.log.name}"]
        return Submission(file, options, job.log)

    def refused(self, submission: Submission, error: MitigaugeError) -> None:
        """Give the job up if Slurm said no to it, as it would again. A full queue is not that."""
        if type(error) is SlurmRefused:
            status = "skipped" if re.search(_IMPOSSIBLE, str(error)) else "failed"
            options = " ".join(submission.options)
            self.job.give_up(status, f"Slurm refuses its job ({options}): {error}")

    def finish(self) -> bool:
        self.is_over = self.script is None or self._release(self.script)
        return self.is_over

    def _release(self, script: CheckScript) -> bool:
        """Judge the job's records and add them to the campaign, unless it needs a fresh start."""
        record = self.job.record()
        if self.job.is_unrun or not record["measurements"]:
            script.has_failed |= record["status"] == "failed"
            return True
        # The job's own record comes last, since it stands for them all.
        records = self.job.records_beside() | {self.job.step.label: record}
        try:
            for label, each in records.items():
                if isinstance(own := script.others.get(label, script), CheckScript):
                    script.has_failed |= not own.prove(each, self._keep_of(label))
        except NeedsFreshStart:
            script.require_fresh_start()
            return False
        for each in records.values():
            settle(each)
            self.job.release(each)
        return True

    def _keep_of(self, label: str) -> Path:
        """Return the folder in which the node keeps a configuration's runs."""
        place = self.job.labels.index(label)
        return self.job.stage / f"beside-{place}" if place else self.job.stage

    def _inputs_of(self, script: CheckScript, label: str) -> Values:
        own = script.others.get(label, script)
        process = self._folder.plan.configuration(label).process
        if not isinstance(own, CheckScript):
            return {"given_up": own}
        if process and process["wrapper"] and _has_several_commands(own.program):
            why = (
                "Its launch line holds several commands, and a wrapper would cover only the first."
            )
            return {"given_up": ("skipped", why)}
        process = process or UNCHANGED
        changes = {"changes": shell_commands(process), "changed_names": [*process["environment"]]}
        return own.ready(self._keep_of(label)) | changes
