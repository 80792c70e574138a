"""Reads a saved profile, refusing one that is damaged, foreign or of a newer format."""

import glob
import json
import os

from mitigauge.errors import InputError
from mitigauge.node.profile.parts import part_names
from mitigauge.parsing import Misshapen, parse
from mitigauge.predict.profile.document import FORMAT, KIND, Profile
from mitigauge.text import decode

_MOST_BYTES = 256 * 2**20
_HINT = "Make one with: mitigauge profile --output FILE -- COMMAND"


def read_profile(path: str) -> Profile:
    document = _document(path)
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise InputError(f"{path} is not a mitigauge profile. {_HINT}")
    if document.get("format") != FORMAT:
        raise InputError(
            f"{path} has format {document.get('format')!r}, and this mitigauge reads format "
            f"{FORMAT}. Use the mitigauge that wrote it, or a newer one."
        )
    try:
        profile = parse(Profile, document)
        _check_values(profile)
    except Misshapen as error:
        raise InputError(f"{path} is damaged at {error}. {_HINT}") from None
    if profile["user_seconds"] is None or not profile["ranks"]:
        raise InputError(f"{path} does not cover all of the work: {profile['syscalls_reason']}.")
    calls = [rank["syscalls"] for rank in profile["ranks"]]
    if profile["syscalls"] != (None if None in calls else sum(filter(None, calls))):
        raise InputError(f"{path} is damaged: syscalls is not the sum over its ranks. {_HINT}")
    return profile


def _check_values(profile: Profile) -> None:
    for key in ("command", "states"):
        if not profile[key]:
            raise Misshapen([key], "it is empty")
    for number, rank in enumerate(profile["ranks"]):
        for name, value in rank.items():
            least = 1e-9 if name == "seconds" else 0
            most = 1e12 if name.endswith("seconds") else 2**63
            if isinstance(value, int | float) and not least <= value <= most:
                raise Misshapen(["ranks", str(number), name], f"{value} is out of range")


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


def _document(path: str) -> object:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. The profile comes first, and then the campaign.")
    if not os.path.exists(path):
        raise InputError(f"{path} does not exist. {unfinished(path) or _HINT}")
    with open(path, "rb") as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise InputError(f"{path} is over {_MOST_BYTES >> 20} MiB, so no profile. {_HINT}")
    try:
        return json.loads(decode(data))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is cut short or is not JSON ({error}). {_HINT}") from None
