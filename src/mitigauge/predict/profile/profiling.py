"""Profiles a command in whichever way it is started: plainly, as a launcher, or as one rank."""

import contextlib
import os
import sys

from mitigauge.errors import InputError
from mitigauge.node.profile import parts
from mitigauge.node.profile.rank import ProfileOptions, profile_tree
from mitigauge.predict.profile.document import Profile, profile_of

_LAUNCHERS = ("srun", "mpirun", "mpiexec", "orterun")
#: Launchers that tell a rank its number, but not how many there are.
_LONE_RANKS = ("PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")


def parts_prefix(output: str | None) -> str:
    """Return the start of the name of the folder where the ranks leave their parts.

    It is beside the output, or else in the working folder.
    """
    if output and (os.path.isfile(output) or not os.path.exists(output)):
        return os.path.abspath(output) + ".ranks-"
    return os.path.abspath("mitigauge-profile.ranks-")


def profile(
    command: list[str], options: ProfileOptions, output: str | None, alone: bool
) -> tuple[Profile | None, int]:
    """Return the profile and the exit code.

    Of several ranks, only the last to end has the profile.
    """
    place = None if alone else parts.place_in(os.environ)
    if place and place.ranks > 1:
        return _as_rank(command, options, parts_prefix(output) + (place.launch or "mpi"), place)
    found = None
    if os.path.basename(command[0]).partition(".")[0] in _LAUNCHERS:
        found = _as_launcher(command, options, parts_prefix(output) + os.urandom(4).hex())
    found = found or profile_of(command, [profile_tree(command, options)])
    if not (place or alone) and any(name in os.environ for name in _LONE_RANKS):
        found["warnings"].append(
            "This is one rank of a launcher that mitigauge does not know, and the profile is of "
            "that rank alone. Give each rank an --output of its own, and --alone."
        )
    return found, found["exit_code"]


def _as_launcher(command: list[str], options: ProfileOptions, folder: str) -> Profile | None:
    # Slow to import, and a plain command does without it.
    from mitigauge.predict.profile.launchers import installed, with_agent

    launch = with_agent(command, folder)
    if not launch:
        return None
    _require_room(folder)
    with installed(folder, launch, options):
        launcher = profile_tree(launch.command, options._replace(method="none"))
        return profile_of(command, parts.read_parts(folder), launcher)


def _as_rank(
    command: list[str], options: ProfileOptions, folder: str, place: parts.RankPlace
) -> tuple[Profile | None, int]:
    _require_room(folder)
    if os.path.exists(path := parts.part_path(folder, place.rank)):
        if place.launch:
            raise InputError(
                f"{path} is from an earlier profile in this same launch, which other ranks "
                "have not finished. Give each profile an --output of its own."
            )
        os.remove(path)
    part = profile_tree(command, options)
    parts.write_part(path, place, part)
    if len(parts.part_names(folder)) < place.ranks:
        if place.rank == 0 and os.path.isdir(folder):
            print(
                f"mitigauge: rank 0 has ended. The last of the {place.ranks:,} ranks will give the "
                f"profile; until then the parts are in {folder}",
                file=sys.stderr,
            )
        return None, part["exit_code"]
    # Several ranks may see all the parts, and only one can take the folder.
    taken = f"{folder}.taken-{os.urandom(4).hex()}"
    try:
        os.rename(folder, taken)
    except FileNotFoundError:
        return None, part["exit_code"]
    found = profile_of(command, parts.read_parts(taken))
    with contextlib.suppress(OSError):
        for name in os.listdir(taken):
            os.remove(os.path.join(taken, name))
        os.rmdir(taken)
    return found, part["exit_code"]


def _require_room(folder: str) -> None:
    if not os.access(parent := os.path.dirname(folder), os.W_OK | os.X_OK):
        raise InputError(
            f"The ranks cannot leave their counts in {parent}. Nothing was run. "
            "Give --output a file in a folder that you can write to and all the nodes share."
        )
