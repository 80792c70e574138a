"""Every use of ReFrame's private parts, each where it has no public way.

tests/harness/test_internals.py has a test for each, which fails if ReFrame changes.
"""

import atexit
import contextlib
import copy
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn, cast

from reframe.core.config import load_config
from reframe.core.logging import getlogger
from reframe.core.runtime import init_runtime
from reframe.frontend import dependencies
from reframe.frontend.executors import generate_testcases
from reframe.frontend.loader import RegressionCheckLoader
from reframe.utility import import_module_from_file

_FRONT_END = "reframe.frontend.cli"
_SEARCH_PATH = list(sys.path)
#: The resource by which ReFrame asks a partition for `num_gpus_per_node`.
GPU_RESOURCE = "_rfm_gpu"


def is_reframe() -> bool:
    """False when mitigauge itself imports the checks, to list them."""
    return _FRONT_END in sys.modules


def _of_main() -> dict[str, Any]:
    return next(
        frame.f_locals
        for frame, _ in traceback.walk_stack(None)
        if (frame.f_globals["__name__"], frame.f_code.co_name) == (_FRONT_END, "main")
    )


def options() -> Any:
    """The parsed command line. ReFrame tells a check neither its action nor its filters."""
    return _of_main()["options"]


def started_in() -> str:
    """The user's folder. ReFrame imports a check's file from within that file's folder."""
    session = _of_main().get("session_info", {}) if is_reframe() else {}
    return str(session.get("workdir") or os.getcwd())


def exit_now(code: int) -> NoReturn:
    """ReFrame would catch an exception from a check, skip the check, and exit 0."""
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)


def at_end(close: Callable[[], int]) -> None:
    """ReFrame has no hook at its end. A code other than 0 from `close` replaces its own."""
    atexit.register(lambda: (code := close()) and exit_now(code))


def mark_submitted(job: Any, number: str) -> None:
    """A back end must give a job its id and time, and ReFrame has no setter for them."""
    job._jobid, job._submit_time = number, time.time()


def sleep_through(job: Any, when_ended: Callable[[int], None]) -> None:
    """Makes the submission of a local job last until it ends, and passes on its exit code.

    ReFrame would poll, and set other cases up, beside the benchmark. A back end of our own would
    not do: builds, and runs without mitigauge's settings, always get the stock one.
    """
    submit = job.scheduler.submit

    def submit_and_sleep(job: Any) -> None:
        # The back end splits its script's path at spaces, so it gets one without.
        name = job.script_filename
        job._script_filename = f"/proc/self/cwd/{name}"
        try:
            submit(job)
        finally:
            job._script_filename = name
        ended = os.waitid(os.P_PID, int(job.jobid), os.WEXITED | os.WNOWAIT)
        when_ended(ended.si_status if ended else 0)

    job._scheduler = copy.copy(job.scheduler)
    job.scheduler.submit = submit_and_sleep


def take_over(job: Any, submit: Callable[[], None]) -> None:
    """Has `submit` do all of a job's work. ReFrame's back end never hears of the job.

    A check chooses no back end, so there is no public way to run its script elsewhere.
    """
    job.submit, job.finished = submit, lambda: True
    job.wait = job.cancel = lambda: None


def begin_with(job: Any, command: str) -> None:
    """Puts a command before a job's own, after its modules. A check's hooks could undo a field."""
    prepare = job.prepare
    job.prepare = lambda commands, *more, **named: prepare([command, *commands], *more, **named)


def mark_ended(job: Any, code: int, nodes: list[str]) -> None:
    """Checks read these, and ReFrame has no setter. It has no times: they would be invented."""
    job._exitcode, job._nodelist, job._state = code, nodes, "FAILED" if code else "COMPLETED"
    job._submit_time = job._completion_time = None


def make_dry(check: Any) -> None:
    """Its performance stage then looks up units and references, and reads no output."""
    check._rfm_dry_run = True


def stages_of_cases() -> list[str]:
    """Where each unfinished case is. A back end is shown only those that have been submitted."""
    policy = _of_main()["exec_policy"]
    return [task.state for task in getattr(policy, "_current_tasks", ())]


def restore_search_path() -> None:
    """After importing a check that puts a folder first, ReFrame takes the wrong one off again."""
    sys.path.extend([folder for folder in _SEARCH_PATH if folder not in sys.path])


# ReFrame as a library. Only its command is public, and that runs fixtures again in every session.


def read_settings(file: str | None) -> Any:
    config = load_config(*filter(None, [file]))
    # Settings for EESSI's suite have features such as 1_core, which this ReFrame's schema refuses.
    config.schema["defs"]["alphanum_ext_string"]["pattern"] = r"^[\w-]+$"
    config.validate()
    return config


def start_runtime(config: Any) -> None:
    init_runtime(config)


def loader(variables: dict[str, str]) -> Any:
    return RegressionCheckLoader([], external_vars=variables)


def import_checks(loader: Any, file: Path) -> ModuleType | None:
    """None if it holds none. The loader's own way turns some errors into warnings."""
    if not loader._validate_source(str(file)):
        return None
    _SEARCH_PATH[:] = sys.path
    try:
        return cast(ModuleType, import_module_from_file(str(file), load_parents=True))
    finally:
        restore_search_path()


def cases_of(checks: list[Any]) -> dict[str, list[Any]]:
    """By the unique name of their check. One whose dependency is missing is left out."""
    graph, _ = dependencies.build_deps(generate_testcases(checks))
    dependencies.validate_deps(graph)
    found: dict[str, list[Any]] = {}
    for case in graph:
        found.setdefault(case.check.unique_name, []).append(case)
    return found


def copy_of(case: Any) -> Any:
    """One that has not been set up, with the same dependencies."""
    other = case.clone()
    other.deps.extend(case.deps)
    other.prepare()
    return other


@contextlib.contextmanager
def warnings_kept() -> Iterator[list[str]]:
    """ReFrame tells only its log why it leaves a check out."""
    said: list[str] = []
    logger = getlogger()
    logger.warning = lambda message, *_, **__: said.append(str(message))
    try:
        yield said
    finally:
        del logger.warning
