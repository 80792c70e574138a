"""Times an application. `task.inputs` is its table, from the site file or a shipped one.

Its inputs are prepared once a campaign, so that every configuration reads the same. Each trial and
each boot is a new process, so what they must know of each other is kept in files.
"""

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import re
import shutil
from typing import Any, Callable, Iterator, List, Optional

from application_output import Written, judge

from mitigauge.node.files import checksum, open_private, readable, write_json
from mitigauge.node.job import changed
from mitigauge.node.job.folders import has_carried_on
from mitigauge.node.job.workload import Run, Skipped, Task, WorkFailed
from mitigauge.node.private import digest

#: Variables that change how a program runs, and that a job inherits from whoever submitted it.
_TUNING = re.compile(
    r"(G?OMP|KMP|MKL|OPENBLAS|BLIS|MALLOC|UCX)_\w+|\w+_NUM_THREADS|LD_PRELOAD|GLIBC_TUNABLES"
)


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
    inputs = _prepared(task, _filled(task, wanted["prepare"], ranks))
    _identify_program(task, os.path.join(wanted["directory"] or inputs or task.scratch, command[0]))
    for number in itertools.count(1):
        # A new one each time, or a run could carry on from the files of the one before.
        fresh = os.path.join(task.scratch, f"work-{number}")
        os.mkdir(fresh)
        if inputs:
            _copy_inputs(task, inputs, fresh)
        run = _run(task, number, ranks, launcher, command, wanted["directory"] or fresh)
        shutil.rmtree(fresh, ignore_errors=True)
        if wanted["directory"]:
            _refuse_resuming(task, run["seconds"])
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
    """Return the value that the configuration or else the application's table gives a variable."""
    return dict(task.inputs["environment"], **task.process.wanted["environment"]).get(name)


def _threads(task: Task) -> int:
    outermost = re.match(r"[1-9]\d*", _variable(task, "OMP_NUM_THREADS") or "")
    return int(outermost.group()) if outermost else 1


def _ranks(task: Task) -> int:
    """Return the number of ranks on all nodes together, or 0 if the command needs no launcher."""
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
    """Fill in the placeholders of a command, such as {ranks}.

    Only an application with sizes has placeholders, so any other keeps its braces.
    """
    if not task.inputs["sizes"]:
        return words
    values = dict(task.sizes, ranks=ranks or 1, shipped=os.path.join(task.source, "inputs"))
    return [re.sub(r"\{(\w+)\}", lambda m: str(values.get(m[1], m[0])), word) for word in words]


def _located(task: Task, command: List[str]) -> List[str]:
    """Return the command with its program's full path, or raise if that is not installed.

    A launcher's own message about a missing program is long, and differs from one to the next.
    """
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


def _prepared(task: Task, command: List[str]) -> Optional[str]:
    """Prepare the inputs once. Return the folder that each run gets a copy of, if there is one."""
    if not command:
        return None
    key = json.dumps([command, task.work], sort_keys=True).encode()
    folder = f"{task.inputs['prepared']}-{hashlib.sha256(key).hexdigest()[:8]}"
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    with open(folder + ".lock", "a") as lock:
        with contextlib.suppress(OSError):  # Without locks several nodes prepare, and one wins.
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.isdir(folder):
            _prepare(task, command, folder)
    return None if task.inputs["directory"] else folder


def _prepare(task: Task, command: List[str], folder: str) -> None:
    draft, log = f"{folder}.{task.node}", f"{folder}.{task.node}.log"
    shutil.rmtree(draft, ignore_errors=True)
    os.mkdir(draft)
    for path in (log, log + ".err"):  # They may quote the arguments.
        open(path, "w", opener=open_private).close()
    # An MPI program that sees a Slurm step takes itself for one of its ranks.
    alone = ["env", *(f"--unset={name}" for name in os.environ if name.startswith("SLURM"))]
    first = changed.before_building(
        task.process.wanted, os.path.dirname(changed.__file__), os.path.join(task.scratch, "cc")
    )
    if first:
        alone += ["bash", "-c", " && ".join([*first, 'exec "$@"']), "bash"]
    try:
        task.time(
            [*alone, *command],
            stdout=log,
            stderr=log + ".err",
            cwd=task.inputs["directory"] or draft,
            env=task.inputs["environment"],
            called=command[0],
            is_measured=False,
        )
    except WorkFailed as error:
        raise WorkFailed(
            f"The prepare step of {task.benchmark} failed. See {log}*\n{error}"
        ) from None
    try:
        os.rename(draft, folder)
    except OSError:
        if not os.path.isdir(folder):
            raise
        shutil.rmtree(draft, ignore_errors=True)


def _copy_inputs(task: Task, inputs: str, folder: str) -> None:
    task.output(["cp", "-RP", "--preserve=timestamps", os.path.join(inputs, "."), folder])


def _identify_program(task: Task, program: str) -> None:
    """Record the program's checksum, the modules that it came with, and its inherited tuning."""
    task.identify(build=sorted(filter(None, os.environ.get("LOADEDMODULES", "").split(":"))))
    names = sorted(filter(_TUNING.fullmatch, os.environ.keys() - task.inputs["environment"].keys()))
    task.identify(variables="none")
    if names:
        values = [os.environ[name] for name in names]
        sealed = _remembered(_note(task, "variables", values), lambda: digest(values))
        task.identify(variables=" ".join([*names, sealed]))
    # A program can be executable and not readable. One that is missing fails its first run.
    with contextlib.suppress(OSError):
        found = os.stat(program)
        note = _note(task, "checksum", task.node, program, found.st_ino, found.st_ctime_ns)
        # A node may have other contents after a reboot, under the same inode and time.
        note += f"-{task.state['boot_id']}"
        task.identify(binary_sha256=_remembered(note, lambda: checksum(program)))


def _refuse_resuming(task: Task, seconds: float) -> None:
    """Fail a run that is far faster than the first that this node made in this configuration.

    Once that has happened, the directory is spoiled for the other nodes and configurations too.
    Their first runs are then short as well, so they are held against the same one.
    """
    work = [task.sizes, *(task.inputs[key] for key in ("command", "environment", "directory"))]
    spoiled = _note(task, "resumed", work)
    own = _note(task, "first", work, task.nodes, task.inputs["configuration"])
    first = _remembered(spoiled if os.path.exists(spoiled) else own, lambda: seconds)
    if has_carried_on(first, seconds):
        _remembered(spoiled, lambda: first)
        raise WorkFailed(
            f"Later runs of {task.benchmark} did not do the first one's work: it took {first:.3g} "
            f"s, and a run on {task.node} then took {seconds:.3g} s. They share the folder "
            f"{task.inputs['directory']}, so have the command start afresh each time."
        )


def _note(task: Task, kind: str, *key: object) -> str:
    name = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:16]
    return os.path.join(task.inputs["notes"], f"{kind}-{name}")


def _remembered(note: str, make: Callable[[], Any]) -> Any:
    """Return the value in a note, which is made and written first if there is none."""
    if os.path.exists(note):
        with open(note) as file:
            return json.load(file)
    value = make()
    os.makedirs(os.path.dirname(note), exist_ok=True)
    write_json(note, value)
    return value
