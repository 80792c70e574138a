"""Starts, finds and ends the namespaces that hold all of a lab's processes."""

import os
import platform
import subprocess

from mitigauge.errors import InputError, MitigaugeError
from mitigauge.lab import processes, programs
from mitigauge.lab.layout import Lab
from mitigauge.lab.processes import LabProcess


def _unshare() -> list[str]:
    # Mapping the user to root instead would make slurmctld die in setgroups.
    user = ["--user", "--map-current-user", "--keep-caps"] if os.getuid() else []
    spaces = ["--net", "--uts", "--ipc", "--pid", "--mount-proc", "--fork", "--kill-child"]
    return [programs.find("unshare"), *user, *spaces]


def require_support() -> None:
    if platform.machine() != "x86_64":
        raise InputError(
            f"The lab's guests run this machine's programs, so it needs x86_64, "
            f"not {platform.machine()}."
        )
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        raise InputError(
            "The lab's private network needs /dev/net/tun, which this user cannot open.\n"
            "  As root: modprobe tun; chmod 666 /dev/net/tun (the usual mode). "
            "Give a container --device /dev/net/tun."
        )
    trial = [*_unshare(), programs.find("ip"), "link", "add", "trial", "type", "bridge"]
    done = subprocess.run(trial, capture_output=True, text=True, env=programs.ENVIRONMENT)
    if done.returncode:
        raise InputError(
            f"This user cannot make the lab's namespaces: {done.stderr.strip()}\n"
            "  Run the lab as root (in a container, a privileged one), or have root allow user\n"
            "  namespaces: sysctl user.max_user_namespaces=1000, and on Ubuntu\n"
            "  sysctl kernel.apparmor_restrict_unprivileged_userns=0"
        )


def start(lab: Lab) -> None:
    python_path = {key: os.environ[key] for key in ("PYTHONPATH", "HOME") if key in os.environ}
    with (lab.logs / "head.log").open("w") as log:
        started = subprocess.Popen(
            [*_unshare(), "/bin/bash", lab.etc / "head.sh"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=programs.ENVIRONMENT | python_path,
            start_new_session=True,
        )
    if process := LabProcess.find(started.pid):
        (lab.run / "leader").write_text(f"{process.pid} {process.started} {process.boot_id}\n")


def leader(lab: Lab) -> LabProcess | None:
    """Return the process whose end is the lab's end, if it still runs."""
    try:
        pid, started, boot_id = (lab.run / "leader").read_text().split()
        process = LabProcess(int(pid), started, boot_id)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return process if process.alive else None


def members(lab: Lab, first: LabProcess) -> list[LabProcess]:
    """Return the processes in the network that the lab has reported, so never the host's."""
    report = lab.run / "network"
    network = report.read_text().strip() if report.exists() else None
    return processes.in_network(network) if network and network == first.network else []


def stop(lab: Lab) -> bool:
    """End the daemons, the guests and any client that still waits. Return False if none ran."""
    first = leader(lab)
    if first is None:
        return False
    if not processes.kill({first, *members(lab, first)}, seconds=60):
        raise MitigaugeError(
            f"The lab in {lab.folder} was killed, but some of its processes have not ended.\n"
            "  Look for a hung file system, then run `mitigauge lab down` again."
        )
    return True
