"""Profiles one rank. A launcher starts it in the rank's place, as `python3 FOLDER COMMAND...`.

This file is copied to FOLDER as its __main__.py.
"""

import json
import os
import shutil
import sys

from mitigauge.errors import MitigaugeError
from mitigauge.node.profile.parts import RankPlace, part_path, place_in, write_part
from mitigauge.node.profile.rank import ProfileOptions, profile_tree


def main() -> int:
    folder, command = sys.argv[0], sys.argv[1:]
    with open(os.path.join(folder, "launch.json")) as file:
        launch = json.load(file)
    # Only this launcher's variables count: one that started the launcher may have left its own.
    own = {name: text for name, text in os.environ.items() if name.startswith(launch["prefix"])}
    # Launchers also look for the program in the working folder.
    if not shutil.which(command[0]) and os.path.isfile(command[0]):
        command[0] = os.path.join(".", command[0])
    try:
        part = profile_tree(command, ProfileOptions(launch["method"], launch["linger"]))
        # Not named by its rank, as those from MPI_Comm_spawn are numbered from 0 again.
        write_part(
            part_path(folder, os.urandom(8).hex()), place_in(own) or RankPlace(0, 1, ""), part
        )
    except (MitigaugeError, OSError) as error:
        print(f"mitigauge: {os.uname().nodename}: {error}", file=sys.stderr)
        return getattr(error, "exit_code", 2)
    return part["exit_code"]


if __name__ == "__main__":
    sys.exit(main())
