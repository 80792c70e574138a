"""`helper`, for node_features/helpers: prints the running feature, or sets the next one."""

import os
import sys

from mitigauge.node.boot import label


def registered(folder: str) -> str:
    try:
        running = label.running()
        if running == label.NORMAL:
            return running
        # A plain list, because importing json would take longer than all the rest.
        with open(folder + "/features", "rb") as file:
            known = file.read().decode("ascii", "replace").split()
    except OSError:
        return label.UNKNOWN
    return running if running in known else label.UNKNOWN


def start_last_resort(folder: str) -> None:
    """slurmd asks for the feature as it starts, so this needs no service and no Slurm setting."""
    with open(os.open(label.LAST_RESORT, os.O_RDONLY | os.O_CREAT, 0o600)) as file:
        pid = file.read().strip()
    if pid and os.path.exists("/proc/" + pid):
        return
    from mitigauge.node.boot import daemon

    slurmd = daemon.program()
    if slurmd:
        import subprocess

        # Slurm waits for the end of the output, and then kills the helper's process group.
        none = subprocess.DEVNULL
        command = [folder + "/last-resort", slurmd]
        subprocess.Popen(
            command, stdin=none, stdout=none, stderr=none, cwd="/", start_new_session=True
        )


def main(folder: str, arguments: "list[str]") -> int:
    if not arguments:
        feature = registered(folder)
        sys.stdout.write(feature + "\n")
        if feature != label.NORMAL and os.geteuid() == 0:
            try:
                start_last_resort(folder)
            except OSError as error:
                # If the helper failed, Slurm would take the test boot for no boot at all.
                from mitigauge.node.boot.failure import complain

                complain("helper", error)
        return 0
    from mitigauge.node.boot import boots, request

    request.arm(boots.load(folder), " ".join(arguments))
    return 0
