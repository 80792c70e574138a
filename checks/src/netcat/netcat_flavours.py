"""The three netcats, and how each listens and sends."""

import shutil
import subprocess
from typing import List, NamedTuple

from mitigauge.node.job.workload import Task, WorkFailed


class Flavour(NamedTuple):
    name: str
    programs: List[str]
    #: What its help text says, since any of them may be installed as plain `nc`.
    banner: bytes
    #: Options before the address and port. A sender closes its half, then waits for the listener.
    send: str
    listen: str
    keeps_listening: bool


# In order of preference. Ncat is last because its own start-up outweighs a connection.
FLAVOURS = [
    Flavour(
        "openbsd",
        ["nc.openbsd", "nc", "netcat"],
        b"-N\t",
        "-n -N -w 60",
        "-n -d -k -l {address} {port}",
        True,
    ),
    Flavour(
        "traditional",
        ["nc.traditional", "nc", "netcat"],
        b"[v1.10",
        "-n -w 60 -q 60",
        "-n -l -s {address} -p {port}",
        False,
    ),
    Flavour(
        "ncat",
        ["ncat", "nc"],
        b"Ncat",
        "-n -w 60",
        "-n --recv-only -k -l {address} {port}",
        True,
    ),
]


class Netcat(NamedTuple):
    flavour: Flavour
    path: str

    def sender(self, address: str, port: int) -> List[str]:
        return [self.path, *self.flavour.send.split(), address, str(port)]

    def listener(self, address: str, port: int) -> List[str]:
        return [self.path, *self.flavour.listen.format(address=address, port=port).split()]


def find_netcat(task: Task, wanted: str) -> Netcat:
    """`wanted` is a flavour's name, or "auto" for the first that is installed."""
    names = [flavour.name for flavour in FLAVOURS]
    if wanted not in ["auto", *names]:
        raise WorkFailed(
            f"There is no netcat flavour {wanted!r}. In the site file's [sizes.{task.benchmark}], "
            f"set flavour to one of: auto, {', '.join(names)}."
        )
    for flavour in FLAVOURS:
        if wanted in ("auto", flavour.name):
            for path in filter(None, map(shutil.which, flavour.programs)):
                asked = task.start([path, "-h"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
                if flavour.banner in asked.communicate()[0]:
                    return Netcat(flavour, path)
    raise WorkFailed(
        f"No {'' if wanted == 'auto' else wanted + ' '}netcat is installed on {task.node}. "
        "Install netcat-openbsd, ncat or netcat-traditional."
    )
