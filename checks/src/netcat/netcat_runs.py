"""Times one-byte connections from netcat to netcat."""

from typing import Iterator, List, Optional

import firewalls
from netcat_ends import Listener, Sender

from mitigauge.node.job.workload import Run, Task


class Server:
    def __init__(self, task: Task):
        self.task = task
        self._listener: Optional[Listener] = None

    def has_site_firewall(self) -> bool:
        return firewalls.site_firewall_is_running()

    def listen(self, flavour: str, address: str, inside: List[str]) -> int:
        self._listener = Listener(self.task, flavour, address, inside)
        return self._listener.port

    def prepare(self, connections: int) -> None:
        assert self._listener
        self._listener.prepare(connections)

    def count(self, expected: int) -> int:
        assert self._listener
        return self._listener.count(expected)

    def close(self) -> None:
        if self._listener:
            self._listener.close()


def runs(task: Task) -> Iterator[Run]:
    sender = Sender(task, inside=[])
    behind = task.peer.call("has_site_firewall")
    task.identify(firewall="site" if behind else "none")
    if behind:
        task.warn("The site's User-Based Firewall was running, so netcat went through it too.")
    port = task.peer.call("listen", flavour=sender.flavour, address=task.peer.address, inside=[])
    while True:
        yield sender.run(port)
