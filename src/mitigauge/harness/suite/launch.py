"""A check's own job, submitted in the shape that it asked for, on one node or group of nodes."""

import hashlib
import math
import re
import secrets
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mitigauge.campaign import staging
from mitigauge.campaign.checks import Check
from mitigauge.campaign.step import BootStep
from mitigauge.errors import MitigaugeError
from mitigauge.harness import modules
from mitigauge.harness.job import CaseJob
from mitigauge.harness.suite.once import command_for, stopping_at_failed_modules
from mitigauge.harness.suite.proof import NeedsFreshStart, Proof
from mitigauge.harness.suite.shape import shape_of
from mitigauge.jobs.queue import Ending, Queue
from mitigauge.node.job import folders
from mitigauge.node.job.changed import UNCHANGED, shell_commands
from mitigauge.node.job.measuring import settle
from mitigauge.node.job.workload import Skipped
from mitigauge.node.schema import Measurement, Record, Values
from mitigauge.node.slurm.client import SlurmRefused
from mitigauge.store.folder import Folder

#: Slurm's words for a shape that these nodes cannot give.
_IMPOSSIBLE = "node configuration|Invalid feature|generic resource|More processors|can not be sat"
_PARALLEL = re.compile(r"\b(srun|mpirun|mpiexec|ibrun|aprun|jsrun|lrun|upcrun|upcxx-run)\b")


def case_job(folder: Folder, check: Check, step: BootStep, keep: Path = Path()) -> CaseJob:
    group = next(n for n, nodes in enumerate(folder.groups) if step.nodes[0] in nodes)
    sizes = staging.sizes_of(folder, check)
    return CaseJob(folder, check, group, step, sizes, keep, keep / "job.log", is_held=True)


class Launch:
    """Made once ReFrame has written the job's script. Raises Skipped if it cannot be honoured."""

    def __init__(self, folder: Folder, check: Check, benchmark: str, test: Any):
        self.folder, self.check, self.test = folder, check, test
        self.shape = shape_of(test.job, test.current_partition.processor, folder.site)
        self._launcher = test.job.launcher.run_command(test.job)
        self.program = " ".join([test.executable, *test.executable_opts])
        self._line, self._stage = f"{self._launcher} {self.program}".strip(), Path(test.stagedir)
        self._script = (self._stage / test.job.script_filename).read_text()
        self._refuse_other_shape()
        self._programs = staging.program(check, folder.work).parent
        self._script = self._repeating(self._programs / "repeat.sh")
        self._home = self._stage.with_name(f"{self._stage.name}.{secrets.token_hex(4)}")
        self._unused = self._home / "unused"
        name = hashlib.sha256(benchmark.encode()).hexdigest()[:16]
        #: It exists once any job has shown that the runs need one.
        self._fresh_mark = folder.work / "suite" / f"fresh-start-{name}"
        #: Whether some output is kept, because a run failed.
        self.has_failed = False
        #: By label, the configurations that take turns with this one and have builds of their own:
        #: each one's launch, or the status and reason that stand in for it.
        self.others: dict[str, Launch | tuple[str, str]] = {}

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

    def start(self, queue: Queue, step: BootStep) -> None:
        """`step` has one benchmark and one unit. With no Slurm, this lasts until the job ends."""
        site, keep = self.folder.site, self._home / secrets.token_hex(4)
        self.job = job = case_job(self.folder, self.check, step, keep)
        if reason := self.why_not_on(step.nodes) or job.why_pointless():
            job.give_up("skipped", reason)
            return
        staging.stage(self.folder, self.check, job.sizes)
        keep.mkdir(parents=True)
        job.inputs = {"job_environment": str(keep / "environment")}
        job.own_inputs = {label: self._inputs_of(label) for label in job.labels}
        batch, command = keep / "job.sh", shlex.join(job.prepare(step))
        first = shlex.quote(str(self._programs / "job.sh"))
        batch.write_text(f"#!/bin/bash\n. {first}\nexec {command}\n")
        if site.is_local:
            job.ending = Ending(f"The job exited with {_run_here(batch, job.log)}.")
            return
        options = self.shape.sbatch_options(site, step.feature)
        options += [f"--time={math.ceil(site.limits.job_minutes)}", f"--output={job.log.name}"]
        try:
            job.number = queue.submit(batch, step.nodes, job.purpose, options)
        except MitigaugeError as error:
            job.ending = Ending(str(error))
            if type(error) is SlurmRefused:
                status = "skipped" if re.search(_IMPOSSIBLE, str(error)) else "failed"
                job.give_up(status, f"Slurm refuses its job ({' '.join(options)}): {error}")

    def finish(self) -> bool:
        """Adds the ended job's record to the campaign. False if the job must be run again."""
        record = self.job.record()
        if self.job.is_unrun or not record["measurements"]:
            self.has_failed |= record["status"] == "failed"
            return True
        # The job's own record comes last, since it stands for them all.
        records = self.job.records_beside() | {self.job.step.label: record}
        try:
            for label, each in records.items():
                if isinstance(launch := self.others.get(label, self), Launch):
                    self.has_failed |= not launch.prove(each, self._keep_of(label))
        except NeedsFreshStart:
            self._fresh_mark.parent.mkdir(exist_ok=True)
            self._fresh_mark.touch()
            return False
        for each in records.values():
            settle(each)
            self.job.release(each)
        return True

    def clear(self) -> None:
        if not self.has_failed:
            shutil.rmtree(self._home, ignore_errors=True)

    def _keep_of(self, label: str) -> Path:
        """Returns the folder in which the node keeps a configuration's runs."""
        place = self.job.labels.index(label)
        return self.job.stage / f"beside-{place}" if place else self.job.stage

    def _inputs_of(self, label: str) -> Values:
        launch, process = (
            self.others.get(label, self),
            self.folder.plan.configuration(label).process,
        )
        if not isinstance(launch, Launch):
            return {"given_up": launch}
        if process and process["wrapper"] and _has_several_commands(launch.program):
            why = (
                "Its launch line holds several commands, and a wrapper would cover only the first."
            )
            return {"given_up": ("skipped", why)}
        process = process or UNCHANGED
        changes = {"changes": shell_commands(process), "changed_names": [*process["environment"]]}
        return launch.ready(self._keep_of(label)) | changes

    def ready(self, keep: Path) -> Values:
        """Puts the stage folder as it was before any run, and returns the program's inputs."""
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
        """Judges a record's runs by the check's own functions. Returns False if one failed."""

        def proved(each: Measurement) -> list[Measurement]:
            if each["status"] != "ok":
                return [each]
            site, unused = self.folder.site, self._unused
            return Proof(self.test, site, each, keep, unused, self._is_fresh).measurements()

        record["measurements"] = [part for each in record["measurements"] for part in proved(each)]
        self._keep_if_failed(record, keep / "failed")
        return all(each["status"] != "failed" for each in record["measurements"])

    def _keep_if_failed(self, record: Record, kept: Path) -> None:
        for each in record["measurements"]:
            if each["status"] == "failed":
                folders.fill(kept, self._stage)
                each["reason"] = f"{each['reason']}\nIts output is in {kept}."
                if not self._is_fresh and re.match(r"Run (?!1 )", each["reason"] or ""):
                    each["reason"] = (
                        f"{each['reason']} If a run cannot follow another in one folder, set "
                        f"fresh_start = true under [reframe.check.{self.check.name}]."
                    )

    def _repeating(self, repeat: Path) -> str:
        """The script, with its launch line handed to repeat.sh."""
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
        before = before.replace(f"{modules.BEFORE_LOADING}\n", "")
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
        """What must agree across a comparison. Whatever is as usual is left out."""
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
        """Stage folders, its own and its fixtures', have other names in other jobs."""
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


def run_together(queue: Queue, parts: list[tuple[Launch, BootStep]]) -> None:
    """Their units must share no node."""
    while parts:
        for launch, step in parts:
            launch.start(queue, step)
        jobs = {launch.job.number: launch.job for launch, _ in parts if launch.job.number}
        if jobs:
            queue.wait(jobs)
        for number, job in jobs.items():
            job.ending = queue.endings[number]
        parts = [(launch, step) for launch, step in parts if not launch.finish()]


def _run_here(script: Path, log: Path) -> int:
    with log.open("wb") as file:
        child = subprocess.Popen(
            ["bash", script], cwd=script.parent, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )
    try:
        return int(child.wait())
    finally:
        child.terminate()
        child.wait()
