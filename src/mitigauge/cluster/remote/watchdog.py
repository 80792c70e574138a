"""A detached process on the login node, which restores the nodes if mitigauge dies."""

import os
import subprocess
import sys
import time
from pathlib import Path

from mitigauge.node.restore.order import RestoreFolder


class Watchdog:
    """It waits for the end of a pipe, which closes however mitigauge ends."""

    def __init__(self, folder: RestoreFolder, site_file: str, campaign: Path):
        restore = ["restore", "--site", site_file, "--campaign", str(campaign.absolute())]
        with open(os.path.join(folder.path, "watchdog.log"), "ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, folder.path, *restore],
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
    earlier = folder.seconds_until_due()
    # A due time that moves on means that the campaign was resumed, with a watchdog of its own.
    while earlier is not None and (left := folder.seconds_until_due()) and left <= earlier:
        if left < 0:
            os.execv(sys.executable, [sys.executable, "-m", "mitigauge", *arguments])
        earlier = left
        time.sleep(1)


if __name__ == "__main__":
    watch(RestoreFolder(sys.argv[1]), sys.argv[2:])
