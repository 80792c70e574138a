"""Runs the two ends of the netcat benchmarks, with any of the three flavours of netcat.

`inside` is always a prefix for a command, which chooses the network namespace.
"""

import contextlib
import os
import select
import shutil
import socket
import subprocess
import time
from typing import List, NamedTuple

from mitigauge.node.job import processes
from mitigauge.node.job.workload import Run, Task, WorkFailed

PATIENCE_SECONDS = 120
LATE_BYTE_SECONDS = 2
# A run's bytes must fit in a pipe, and its closed connections in the range of local ports.
MOST_CONNECTIONS = 10000


class NetcatFlavour(NamedTuple):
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
    NetcatFlavour(
        "openbsd",
        ["nc.openbsd", "nc", "netcat"],
        b"-N\t",
        "-n -N -w 60",
        "-n -d -k -l {address} {port}",
        True,
    ),
    NetcatFlavour(
        "traditional",
        ["nc.traditional", "nc", "netcat"],
        b"[v1.10",
        "-n -w 60 -q 60",
        "-n -l -s {address} -p {port}",
        False,
    ),
    NetcatFlavour(
        "ncat",
        ["ncat", "nc"],
        b"Ncat",
        "-n -w 60",
        "-n --recv-only -k -l {address} {port}",
        True,
    ),
]


class Netcat(NamedTuple):
    flavour: NetcatFlavour
    path: str

    def sender(self, address: str, port: int) -> List[str]:
        return [self.path, *self.flavour.send.split(), address, str(port)]

    def listener(self, address: str, port: int) -> List[str]:
        return [self.path, *self.flavour.listen.format(address=address, port=port).split()]


def find_netcat(task: Task, wanted: str) -> Netcat:
    """Find the netcat of the flavour `wanted`, or with "auto" the first that is installed."""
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


class Listener:
    """Runs netcat on a free port. What it receives waits in a pipe until it is counted."""

    def __init__(self, task: Task, flavour: str, address: str, inside: List[str]):
        self._node = task.node
        self._netcat = find_netcat(task, flavour)
        self._errors = processes.log_file()
        # Bound but never listening, this keeps the port from others while netcat may share it.
        self._reservation = socket.socket()
        self._reservation.bind((address, 0))
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.port: int = self._reservation.getsockname()[1]

        orders, self._orders = os.pipe()
        self._received, received = os.pipe()
        script = os.path.join(task.source, "listen.sh")
        command = [*inside, "sh", script, *self._netcat.listener(address, self.port)]
        self._shell = task.start(command, stdin=orders, stdout=received, stderr=self._errors)
        os.close(orders)
        os.close(received)
        self._started = False

    def prepare(self, connections: int) -> None:
        """Start the listeners for one run, and wait until they listen.

        Traditional netcat serves one connection, so a run needs that many, sharing the port.
        """
        wanted = 1 if self._netcat.flavour.keeps_listening else connections
        if not (self._started and self._netcat.flavour.keeps_listening):
            os.write(self._orders, b"%d\n" % wanted)
        self._started = True
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._listening() < wanted:
            said = processes.last_words(self._errors)
            if said or time.monotonic() > deadline:
                raise WorkFailed(f"netcat does not listen on {self._node}: {said or 'timed out'}")
            time.sleep(0.02)

    def count(self, expected: int) -> int:
        """Return the bytes received since the last count."""
        total = 0
        while True:
            patience = LATE_BYTE_SECONDS if total < expected else 0
            if not select.select([self._received], [], [], patience)[0]:
                break
            chunk = os.read(self._received, 1 << 16)
            if not chunk:
                break
            total += len(chunk)
        return total

    def close(self) -> None:
        os.close(self._orders)
        os.close(self._received)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._shell.wait(PATIENCE_SECONDS)
        self._reservation.close()
        self._errors.close()

    def _listening(self) -> int:
        found = 0
        with open(f"/proc/{self._shell.pid}/net/tcp") as table:
            next(table)
            for _, local, _, state, *_ in map(str.split, table):
                if state != "0A":  # Listeners come first, before many thousand closed connections.
                    break
                found += local.endswith(f":{self.port:04X}")
        return found


class Sender:
    def __init__(self, task: Task, inside: List[str]):
        if ":" in task.peer.address:
            raise WorkFailed(f"{task.benchmark} needs IPv4, and {task.peer.node} answers on IPv6.")
        if task.sizes["connections"] > MOST_CONNECTIONS:
            raise WorkFailed(
                f"connections is {task.sizes['connections']}. "
                f"Give 1 to {MOST_CONNECTIONS} in the site file's [sizes]."
            )
        self._task = task
        self._inside = inside
        self._netcat = find_netcat(task, task.sizes["flavour"])
        self.flavour = self._netcat.flavour.name
        task.identify(flavour=self.flavour, loopback=task.peer.is_loopback)
        if task.peer.is_loopback:
            task.warn("With one node, the connections went over loopback and not a network.")

    def run(self, port: int) -> Run:
        task, connections = self._task, self._task.sizes["connections"]
        task.peer.call("prepare", connections=connections)
        loop = ["sh", os.path.join(task.source, "connect.sh"), str(connections)]
        run = task.time(self._inside + loop + self._netcat.sender(task.peer.address, port))
        received = task.peer.call("count", expected=connections)
        if received != connections:
            raise WorkFailed(
                f"{task.peer.node} received {received} bytes from {connections} one-byte "
                "connections."
            )
        return run
