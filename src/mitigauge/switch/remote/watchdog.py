"""A detached process on the login node, which restores the nodes if mitigauge dies."""

import os
import subprocess
import sys
import time
from pathlib import Path

from mitigauge.node.restore.order import RestoreFolder

_RETRY_SECONDS = 10


class Watchdog:
    """It waits for the end of a pipe, which closes however mitigauge ends."""

    def __init__(self, folder: RestoreFolder, site_file: str, campaign: Path):
        restore = ["restore", "--site", site_file, "--campaign", str(campaign.absolute())]
        with open(os.path.join(folder.path, "watchdog.log"), "ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, folder.path, *restore],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def let_run(self) -> None:
        if self._process.stdin:
            self._process.stdin.close()

    def cancel(self) -> None:
        self._process.kill()
        self._process.communicate()


def watch(folder: RestoreFolder, arguments: list[str]) -> None:
    sys.stdin.read()
    first = None
    while True:
        try:
            due = folder.due()
            first = first or due
            if due > first:
                sys.exit("The campaign was resumed, and has a watchdog of its own.")
            if due < time.time():
                os.execv(sys.executable, [sys.executable, "-P", "-m", "mitigauge", *arguments])
        except FileNotFoundError:
            sys.exit("The nodes have been restored, or the campaign's folder is gone.")
        except OSError as error:
            # Such as a file server that is away for a while.
            print(error, flush=True)
            time.sleep(_RETRY_SECONDS)
        time.sleep(1)


if __name__ == "__main__":
    watch(RestoreFolder(sys.argv[1]), sys.argv[2:])
