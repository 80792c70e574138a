"""Times an application: `task.inputs` is its table, from the site file or a shipped one."""

import contextlib
import itertools
import os
import re
import shutil
from typing import Iterator, List, Optional

from application_output import Written, judge
from application_prepare import copy, prepared
from application_sameness import identify_program, refuse_resuming

from mitigauge.node.encoding import readable
from mitigauge.node.files import open_private
from mitigauge.node.job.workload import Run, Skipped, Task, WorkFailed


def runs(task: Task) -> Iterator[Run]:
    wanted = task.inputs
    task.may_start_steps = True  # The command may call srun.
    task.wall_time = wanted["wall_time"]
    for name, metric in wanted["metric"].items():
        task.metrics[name] = {"unit": readable(metric["unit"]), "better": metric["better"]}
    given = ("directory", "modules", "environment", "prepare", "gpus_per_node")
    task.identify(command=wanted["command"], **{key: wanted[key] for key in given if wanted[key]})
    if wanted["gpus_per_node"] and "SLURM_JOB_ID" not in os.environ:
        task.warn("Without Slurm, gpus_per_node has no effect. Check which GPUs the runs used.")
    ranks = _ranks(task)
    command = _located(task, _filled(task, wanted["command"], ranks))
    launcher = _launcher(task, ranks) if ranks else []
    inputs = prepared(task, _filled(task, wanted["prepare"], ranks))
    identify_program(task, os.path.join(wanted["directory"] or inputs or task.scratch, command[0]))
    for number in itertools.count(1):
        # A new one each time, or a run could carry on from the files of the one before.
        fresh = os.path.join(task.scratch, f"work-{number}")
        os.mkdir(fresh)
        if inputs:
            copy(task, inputs, fresh)
        run = _run(task, number, ranks, launcher, command, wanted["directory"] or fresh)
        shutil.rmtree(fresh, ignore_errors=True)
        if wanted["directory"]:
            refuse_resuming(task, run["seconds"])
        yield run


def _run(
    task: Task, number: int, ranks: int, launcher: List[str], command: List[str], folder: str
) -> Run:
    streams = [os.path.join(task.scratch, name) for name in ("stdout.txt", "stderr.txt")]
    written = Written(folder, task.inputs["output"])
    try:
        run = task.time(
            launcher + command,
            stdout=streams[0],
            stderr=streams[1],
            cwd=folder,
            env=task.inputs["environment"],
            called=command[0],
        )
        run["metrics"] = judge(task, number, ranks, streams, written)
    except WorkFailed as error:
        raise _with_output_kept(task, error, streams + written.files()) from None
    finally:
        written.close()
    for path in streams:  # Only now, so that a scratch which they filled is still seen to be full.
        os.remove(path)
    if len(task.nodes) > 1 or "srun" in launcher:  # The ranks were not this process's children.
        run.update(user_seconds=None, system_seconds=None)
    return run


def _with_output_kept(task: Task, error: WorkFailed, paths: List[str]) -> WorkFailed:
    folder = os.path.join(task.inputs["failed"], task.node)
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        paths = [path for path in paths if os.path.exists(path)]
        if paths:
            os.makedirs(folder)
            for path in paths:
                kept = os.path.join(folder, os.path.basename(path))
                open(kept, "w", opener=open_private).close()  # It may quote the arguments.
                shutil.copyfile(path, kept)
            # Summaries show only the first line.
            first, end, rest = str(error).partition("\n")
            return WorkFailed(f"{first.rstrip('.')}. Its output is in {folder}{end}{rest}")
    return error


def _variable(task: Task, name: str) -> Optional[str]:
    """Returns the value that the configuration or else the application's table gives a variable."""
    return dict(task.inputs["environment"], **task.process.wanted["environment"]).get(name)


def _threads(task: Task) -> int:
    outermost = re.match(r"[1-9]\d*", _variable(task, "OMP_NUM_THREADS") or "")
    return int(outermost.group()) if outermost else 1


def _ranks(task: Task) -> int:
    """On all nodes together. With none, the command needs no launcher."""
    each = task.inputs["ranks_per_node"] or int(len(task.nodes) > 1)
    if each == "all":
        each = max(1, task.physical_cores // _threads(task))
    return int(each) * len(task.nodes)


def _launcher(task: Task, ranks: int) -> List[str]:
    wanted, threads, nodes = task.inputs, _threads(task), len(task.nodes)
    task.identify(nodes=nodes, ranks=ranks, launcher=task.launcher)
    if ranks // nodes * threads > len(task.cores):
        task.warn("There were more ranks or threads than CPUs, so waiting is in the time.")
    return task.mpi_on_all(ranks, threads, wanted["gpus_per_node"], list(wanted["environment"]))


def _filled(task: Task, words: List[str], ranks: int) -> List[str]:
    """Only an application with sizes has placeholders, so that any other's braces stay."""
    if not task.inputs["sizes"]:
        return words
    values = dict(task.sizes, ranks=ranks or 1, shipped=os.path.join(task.source, "inputs"))
    return [re.sub(r"\{(\w+)\}", lambda m: str(values.get(m[1], m[0])), word) for word in words]


def _located(task: Task, command: List[str]) -> List[str]:
    """A launcher's own word on a missing program is long, and differs from one to the next."""
    program, path = command[0], _variable(task, "PATH")
    if os.sep in program:
        return command
    found = shutil.which(program, path=path)
    if found:
        return [os.path.abspath(found), *command[1:]]
    raise (Skipped if task.inputs["skip_if_missing"] else WorkFailed)(
        f"{program} is not installed on {task.node}. Install it, or name its module in `modules` "
        f"under [application.{task.benchmark}] in the site file."
    )
