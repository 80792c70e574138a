"""Times a command of the user's: a site's application, or the executable of a ReFrame check."""

import itertools
import os
import re
import shutil
from typing import Iterator

from mitigauge.node.encoding import readable
from mitigauge.node.job.workload import Run, Task, WorkFailed

#: Cold caches seldom make a first run this many times slower than the next.
SUSPECT_SPEED_UP = 10


def runs(task: Task) -> Iterator[Run]:
    wanted = task.inputs
    task.may_start_steps = True  # The command may call srun.
    ranks = wanted.get("ranks") or 1
    command = (task.mpi(ranks) if ranks > 1 else []) + wanted["command"]
    # A check's stage folder has a new name in every job, and is no part of the work.
    task.identify(
        command=[w.replace(wanted.get("keep_output") or "\0", ".") for w in wanted["command"]]
    )
    _identify_setting(task, ranks)
    first = 0.0
    for number in itertools.count(1):
        stem = os.path.join(wanted.get("keep_output") or task.scratch, f"run-{task.node}-{number}")
        # A new one each time, or a run could carry on from the files of the one before.
        fresh = os.path.join(task.scratch, f"work-{number}")
        os.mkdir(fresh)
        folder = wanted["directory"] or fresh
        run = task.time(command, stdout=stem + ".out", stderr=stem + ".err", cwd=folder)
        if "keep_output" in wanted:
            run["output"] = stem
        elif not any(_prints(stem + end, wanted["success"]) for end in (".out", ".err")):
            raise WorkFailed(
                f"Run {number} of {task.benchmark} on {task.node} did not print "
                f"{readable(wanted['success'])!r}. Try the command by hand, "
                "or fix its success pattern."
            )
        else:  # Only now, so that a scratch which they filled is still seen to be full.
            os.remove(stem + ".out")
            os.remove(stem + ".err")
        shutil.rmtree(fresh, ignore_errors=True)
        first = first or run["seconds"]
        if wanted["directory"] and first > SUSPECT_SPEED_UP * run["seconds"]:
            task.warn(
                f"A run was over {SUSPECT_SPEED_UP} times faster than the first. Check that it "
                "does not carry on from files that the first left in its folder."
            )
        yield run


def _identify_setting(task: Task, ranks: int) -> None:
    if ranks > 1:
        task.identify(ranks=ranks)
    if ranks > len(task.cores):
        task.warn(f"There were more ranks ({ranks}) than CPUs, so waiting is in the time.")
    if "keep_output" not in task.inputs:
        given = {key: task.inputs.get(key) for key in ("directory", "modules")}
        task.identify(**{key: value for key, value in given.items() if value})


def _prints(path: str, pattern: str) -> bool:
    with open(path, encoding="utf-8", errors="replace") as file:
        return bool(re.search(readable(pattern), file.read(), re.MULTILINE))
