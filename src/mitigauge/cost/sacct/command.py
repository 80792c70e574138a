"""Names the columns that a cost needs, and runs the sacct command that prints them."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import IO

from mitigauge.errors import InputError
from mitigauge.text import decode

#: Each column, with the other headings that can stand for it.
NEEDED = {
    "JobID": ("JobIDRaw",),
    "Account": (),
    "Partition": (),
    "NodeList": (),
    "NNodes": ("AllocNodes",),
    "AllocCPUS": ("NCPUS",),
    "Start": (),
    "End": (),
    "Elapsed": ("ElapsedRaw",),
}
OPTIONAL = {"Timelimit": ("TimelimitRaw",), "State": (), "AllocTRES": (), "User": (), "JobName": ()}
DAYS = 30
_WAIT_SECONDS = 3600


def _arguments(more: Iterable[str], start: str, end: str) -> list[str]:
    """Return sacct's options. Without them, it gives a small and plausible part of the jobs."""
    columns = {name.lower(): name for name in (*more, *NEEDED, *OPTIONAL)}
    order = dict.fromkeys(name.lower() for name in (*NEEDED, *OPTIONAL, *more))
    names = sorted((columns[name] for name in order), key=lambda name: name == "JobName")
    return [
        *("--allusers", "--allocations", "--duplicates", "--truncate", "--noconvert"),
        *("--parsable2", f"--starttime={start}", f"--endtime={end}", f"--format={','.join(names)}"),
    ]


def advice(more: Iterable[str] = ()) -> str:
    command = shlex.join(["sacct", *_arguments(more, f"now-{DAYS}days", "now")])
    return f"Save the jobs with:\n  {command} > jobs.txt"


def period_to_ask(start: datetime | None, end: datetime | None) -> tuple[datetime, datetime]:
    """Fill in the defaults of --start and --end. No job has run in the future."""
    now = datetime.now().replace(microsecond=0)
    end = min(end or now, now)
    start = start or end - timedelta(days=DAYS)
    if start >= end:
        raise InputError(
            f"The period starts at {start} and ends at {end}. Give an earlier --start."
        )
    return start, end


@contextmanager
def ask(
    folder: str | None, more: Iterable[str], start: datetime, end: datetime
) -> Iterator[IO[bytes]]:
    """Yield sacct's answer in a temporary file, since it can be larger than memory."""
    period = (moment.astimezone().strftime("%Y-%m-%dT%H:%M:%S") for moment in (start, end))
    program = os.path.join(folder or "", "sacct")
    with tempfile.TemporaryFile() as file:
        try:
            done = subprocess.run(
                [program, *_arguments(more, *period), "--delimiter=\x1f"],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.PIPE,
                env=os.environ | {"SLURM_TIME_FORMAT": "standard"},
                timeout=_WAIT_SECONDS,
            )
        except FileNotFoundError:
            raise InputError(
                f"{program} was not found. Set slurm.bin in the site file, or give --jobs FILE. "
                + advice(more)
            ) from None
        except subprocess.TimeoutExpired:
            raise InputError("sacct gave no answer in an hour. Give a later --start.") from None
        if done.returncode:
            raise InputError(
                f"sacct failed: {decode(done.stderr).strip()[-500:]}\n"
                f"Give --jobs FILE from a machine where it works. {advice(more)}"
            )
        file.seek(0)
        yield file
