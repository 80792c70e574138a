"""Reads a saved profile, refusing one that is damaged, foreign or of a newer format."""

import glob
import json
import os
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mitigauge.errors import InputError
from mitigauge.node.profile.parts import part_names
from mitigauge.predict.profile.document import FORMAT, KIND

_MOST_BYTES = 256 * 2**20
_AGAIN = "Make one with: mitigauge profile --output FILE -- COMMAND"

Seconds = Annotated[float, Field(ge=0, le=1e12)]
Count = Annotated[int, Field(ge=0, le=2**63)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)


class Rank(_Part):
    rank: int
    seconds: Annotated[float, Field(ge=1e-9, le=1e12)]
    user_seconds: Seconds
    system_seconds: Seconds
    syscalls: Count | None
    context_switches: Count
    page_faults: Count
    resident_bytes: Count | None
    counting_seconds: Seconds
    timings_disturbed: bool


class Cpu(_Part):
    name: str | None
    signature: str | None


class State(_Part):
    cpu: Cpu
    kernel: str | None
    pti: bool | None
    retpoline: bool | None
    mitigations_on: list[str]
    microcodes: list[str]
    emulated: bool | None


class Profile(_Part):
    command: Annotated[list[str], Field(min_length=1)]
    exit_code: int
    #: None when some of the work was not seen.
    user_seconds: Seconds | None
    syscalls: Count | None
    syscalls_reason: str | None
    timings_disturbed: bool
    emulated: bool
    warnings: list[str]
    states: Annotated[list[State], Field(min_length=1)]
    ranks: list[Rank]


def read_profile(path: str) -> Profile:
    document = _document(path)
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise InputError(f"{path} is not a mitigauge profile. {_AGAIN}")
    if document.get("format") != FORMAT:
        raise InputError(
            f"{path} has format {document.get('format')!r}, and this mitigauge reads format "
            f"{FORMAT}. Use the mitigauge that wrote it, or a newer one."
        )
    try:
        profile = Profile.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise InputError(f"{path} is damaged at {place}: {fault['msg']}. {_AGAIN}") from None
    if profile.user_seconds is None or not profile.ranks:
        raise InputError(f"{path} does not cover all of the work: {profile.syscalls_reason}.")
    calls = [rank.syscalls for rank in profile.ranks]
    if profile.syscalls != (None if None in calls else sum(filter(None, calls))):
        raise InputError(f"{path} is damaged: syscalls is not the sum over its ranks. {_AGAIN}")
    return profile


def unfinished(path: str) -> str | None:
    """What to say when a launch newer than this file never joined its ranks' parts."""
    saved = os.path.getmtime(path) if os.path.exists(path) else 0
    for folder in sorted(glob.glob(glob.escape(path) + ".ranks-*")):
        if (names := part_names(folder)) and os.path.getmtime(folder) > saved:
            return (
                f"{folder} holds the counts of only {len(names):,} of a launch's ranks. The others "
                "are still running, were killed, or cannot see that folder."
            )
    return None


def _document(path: str) -> Any:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. The profile comes first, and then the campaign.")
    if not os.path.exists(path):
        raise InputError(f"{path} does not exist. {unfinished(path) or _AGAIN}")
    with open(path, "rb") as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise InputError(f"{path} is over {_MOST_BYTES >> 20} MiB, so no profile. {_AGAIN}")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is cut short or is not JSON ({error}). {_AGAIN}") from None
