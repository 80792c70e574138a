"""`last-resort`: sends an abandoned test boot back to production, with no job and no mitigauge.

`helper` starts it in every test boot. A living campaign keeps postponing its claim, a held job.
When that has stopped for `restore_minutes` and the node is idle, this has Slurm reboot the node.
"""

import fcntl
import glob
import os
import pwd
import syslog
import time
from typing import FrozenSet, List, Optional, Tuple

from mitigauge.errors import MitigaugeError
from mitigauge.node.boot import boots, daemon, label, machine, reboot
from mitigauge.node.boot.boots import Bundle
from mitigauge.node.boot.failure import BootError, complain
from mitigauge.node.slurm import names
from mitigauge.node.slurm.client import Slurm
from mitigauge.node.slurm.drains import foreign_drain
from mitigauge.node.slurm.reboot import into_production, run_all

_LOOKS_A_PERIOD = 6
#: A node that is still up this long after Slurm ordered its reboot has lost its slurmd.
_UNHEARD_SECONDS = 60

#: The id and the start time of each claim.
Signs = FrozenSet[Tuple[str, int]]


def _is_job(cmdline: str) -> bool:
    return machine.text_of(cmdline).startswith("slurmstepd: [")


class LastResort:
    def __init__(self, bundle: Bundle, slurm: Slurm):
        self._bundle, self._slurm = bundle, slurm
        self.seconds = bundle.restore_minutes * 60
        self._signs: Optional[Signs] = None
        self._quiet_since = time.monotonic()
        self._issued_since: Optional[float] = None
        self._job = ""

    def look(self) -> None:
        try:
            if not self._has_job():
                self._look()
        except (MitigaugeError, BootError, OSError) as error:
            # While slurmctld is away, a healthy campaign cannot give a sign either.
            self._signs = None
            complain("last-resort", error)

    def _has_job(self) -> bool:
        """Say whether a job is running. Asking Slurm would disturb a benchmark."""
        if not (self._job and _is_job(self._job)):
            self._job = next(filter(_is_job, glob.glob(f"{machine.PROC}/[0-9]*/cmdline")), "")
        return bool(self._job)

    def _look(self) -> None:
        aliases = self._slurm.call("scontrol", "show", "aliases").split("\n")
        name = next((each for each in reversed(aliases) if each), os.uname().nodename).split()[0]
        signs, now = self._claims(name), time.monotonic()
        if signs != self._signs:
            self._signs, self._quiet_since = signs, now
        # The campaign's site file may allow more time than this bundle's did.
        is_promised = any(start > time.time() for _, start in signs)
        if is_promised or now - self._quiet_since < self.seconds:
            return
        node = self._slurm.nodes([name])[name]
        if node.has("REBOOT_ISSUED"):
            self._issued_since = self._issued_since or now
            if now - self._issued_since > _UNHEARD_SECONDS:
                reboot.main(self._bundle.folder, [])
        elif not node.is_busy and (node.is_in_test_boot or not node.is_rebooting):
            syslog.syslog(syslog.LOG_DAEMON, "mitigauge: this test boot is abandoned. Rebooting.")
            run_all(self._slurm, {name: into_production(foreign_drain(node))})

    def _claims(self, node: str) -> Signs:
        """Return the claims of those who may boot the node. Nobody else may keep it weakened."""
        users = ",".join(["0", *filter(_is_known, self._bundle.users)])
        return frozenset(
            (job.id, job.eligible)
            for job in self._slurm.jobs(f"--user={users}").values()
            if names.is_claim(job)
            and not job.has_ended
            and node in self._slurm.hostnames(names.nodelist_of(job))
        )


def _is_known(user: str) -> bool:
    try:
        return user.isdigit() or bool(pwd.getpwnam(user))
    except KeyError:
        return False


def main(folder: str, arguments: List[str]) -> int:
    """Watch this boot until it ends. The one argument is the path of slurmd."""
    bundle = boots.load(folder)
    with open(label.LAST_RESORT, "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return 0
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        slurm = Slurm(daemon.commands_folder(bundle.slurm_bin, next(iter(arguments), None)))
        watch = LastResort(bundle, slurm)
        while bundle.method != "manual":
            time.sleep(watch.seconds / _LOOKS_A_PERIOD)
            watch.look()
    return 0
