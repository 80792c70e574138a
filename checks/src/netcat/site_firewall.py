"""What can be seen of a site's own User-Based Firewall (github.com/mit-llsc/UserBasedFirewall)."""

import os
from typing import List, Tuple

from mitigauge.node.job.workload import Task

DAEMON = "netidd"
WEAK_PROOF = "ident datagrams"
QUEUES = "/proc/net/netfilter/nfnetlink_queue"


def is_running() -> bool:
    names = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/comm", "rb") as file:
                names[pid] = file.read().strip()
        except OSError:
            continue
    # Where hidepid hides other users' processes, only the daemon's pid file shows.
    hidden = "1" not in names
    return DAEMON.encode() in names.values() or (hidden and os.path.exists(f"/run/{DAEMON}.pid"))


def counter(task: Task, privilege: List[str]) -> Tuple[str, int]:
    """The best count within reach that rises with each connection judged here, and its name."""
    if privilege or os.access(QUEUES, os.R_OK):
        queues = task.output([*privilege, "cat", QUEUES]).splitlines()
        return "queued packets", sum(int(queue.split()[7]) for queue in queues)
    # For each connection, the connecting node's ident2d answers in one datagram.
    with open("/proc/net/snmp") as file:
        names, values = (line.split() for line in file if line.startswith("Udp:"))
    return WEAK_PROOF, int(values[names.index("InDatagrams")])
