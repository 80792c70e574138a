"""Runs mitigauge's own firewall, and looks at a site's own User-Based Firewall.

Each daemon of ours ends when its input does. A site's is github.com/mit-llsc/UserBasedFirewall.
"""

import contextlib
import json
import os
import subprocess
from typing import Dict, List, Optional, Tuple

from mitigauge.node.job import processes
from mitigauge.node.job.workload import Skipped, Task, WorkFailed

STOP_SECONDS = 60

SITE_DAEMON = "netidd"
WEAK_PROOF = "ident datagrams"
QUEUES = "/proc/net/netfilter/nfnetlink_queue"


class Daemon:
    """Runs a program that answers each question with one line."""

    def __init__(self, task: Task, command: List[str], env: Optional[Dict[str, str]] = None):
        self._errors = processes.log_file()
        pipe = subprocess.PIPE
        self.process = task.start(
            command, stdin=pipe, stdout=pipe, stderr=self._errors, bufsize=0, env=env
        )

    def answer(self, question: bytes = b"") -> str:
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(question)
        line: bytes = self.process.stdout.readline()
        if not line:
            raise WorkFailed(processes.last_words(self._errors) or "A firewall process has ended.")
        return line.decode()

    def close(self) -> None:
        with self._errors, contextlib.suppress(subprocess.TimeoutExpired):
            assert self.process.stdin and self.process.stdout
            self.process.stdin.close()
            self.process.wait(STOP_SECONDS)
            self.process.stdout.close()


class PrivateNetwork(Daemon):
    """Holds a network namespace with only loopback, in which the job's user may set rules."""

    def __init__(self, task: Task):
        user = ["--user", "--map-root-user"] if os.geteuid() else []
        script = os.path.join(task.source, "private_network.sh")
        super().__init__(task, [task.require("unshare"), *user, "--net", "sh", script])
        try:
            self.answer()
        except WorkFailed as error:
            self.close()
            raise Skipped(
                "On one machine the firewall runs in a private network namespace, and "
                f"{task.node} gives none: {error}"
            ) from error
        pid = self.process.pid
        if os.readlink(f"/proc/{pid}/ns/net") == os.readlink("/proc/self/ns/net"):
            self.close()
            raise WorkFailed("unshare made no network namespace, so no firewall rule was set.")
        self.inside = [task.require("nsenter"), f"--target={pid}", "--net"]
        if user:
            self.inside += ["--user", "--preserve-credentials"]


class Ident(Daemon):
    def __init__(self, task: Task, address: str, port: int, inside: List[str]):
        super().__init__(task, [*inside, os.path.join(task.source, "ident"), address, str(port)])
        self.port = int(self.answer())


class Firewall(Daemon):
    """Sets the rule, and runs the daemon that judges connections.

    `prefix` must give CAP_NET_ADMIN and CAP_NET_RAW.
    """

    def __init__(
        self,
        task: Task,
        address: str,
        port: int,
        idents: List[int],
        prefix: List[str],
        env: Optional[Dict[str, str]] = None,
    ):
        self._task, self._env = task, env
        self._script = [*prefix, "sh", os.path.join(task.source, "with_rule.sh")]
        place = [address, str(port)]
        daemon = [os.path.join(task.source, "firewall"), *place, *map(str, idents)]
        super().__init__(task, self._script + place + daemon, env)

    def verdicts(self) -> Dict[str, int]:
        """Return how many connections have got each verdict so far."""
        counts: Dict[str, int] = json.loads(self.answer(b"\n"))
        return counts

    def close(self) -> None:
        super().close()
        if self.process.returncode != 0:  # The script may not have lived to remove its rule.
            with contextlib.suppress(WorkFailed):
                self._task.output(self._script, env=self._env)


def site_firewall_is_running() -> bool:
    names = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/comm", "rb") as file:
                names[pid] = file.read().strip()
        except OSError:
            continue
    # Where hidepid hides other users' processes, only the daemon's pid file shows.
    hidden = "1" not in names
    return SITE_DAEMON.encode() in names.values() or (
        hidden and os.path.exists(f"/run/{SITE_DAEMON}.pid")
    )


def site_counter(task: Task, privilege: List[str]) -> Tuple[str, int]:
    """Return the name and value of the best counter that rises with each judged connection."""
    if privilege or os.access(QUEUES, os.R_OK):
        queues = task.output([*privilege, "cat", QUEUES]).splitlines()
        return "queued packets", sum(int(queue.split()[7]) for queue in queues)
    # For each connection, the connecting node's ident2d answers in one datagram.
    with open("/proc/net/snmp") as file:
        names, values = (line.split() for line in file if line.startswith("Udp:"))
    return WEAK_PROOF, int(values[names.index("InDatagrams")])
