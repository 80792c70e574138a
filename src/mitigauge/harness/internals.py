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
from collections.abc import Callable
from typing import Any, NoReturn

_FRONT_END = "reframe.frontend.cli"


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
    return str(_of_main().get("session_info", {}).get("workdir") or os.getcwd())


def exit_now(code: int) -> NoReturn:
    """ReFrame would catch an exception from a check, skip the check, and exit 0."""
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)


def at_end(close: Callable[[], int]) -> None:
    """ReFrame has no hook at its end. A code other than 0 from `close` replaces its own."""
    atexit.register(lambda: (code := close()) and exit_now(code))


def sanity_of(check: Any) -> Any:
    """A check's sanity expression. ReFrame's check_sanity can be called only once."""
    return check._rfm_sanity() if hasattr(check, "_rfm_sanity") else check.sanity_patterns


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
