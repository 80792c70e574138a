"""Times the netcat benchmark behind a user-based firewall: the site's, or mitigauge's own."""

import contextlib
import os
from typing import Dict, Iterator, List, Optional, Tuple

import firewalls
import netcat_runs
from firewalls import Firewall, Ident, PrivateNetwork
from netcat_ends import Sender

from mitigauge.node.job.workload import Run, Skipped, Task, WorkFailed


class Server(netcat_runs.Server):
    def __init__(self, task: Task):
        super().__init__(task)
        self._daemons = contextlib.ExitStack()
        self._firewall: Optional[Firewall] = None

    def site_counter(self) -> Tuple[str, int]:
        return firewalls.site_counter(self.task, self.task.inputs["privilege"])

    def guard(self, address: str, port: int, connector_ident: int, inside: List[str]) -> None:
        task = self.task
        ident = self._daemons.enter_context(contextlib.closing(Ident(task, address, port, inside)))
        # The legacy iptables locks a file in /run, which a namespace's own root cannot open.
        env = {"XTABLES_LOCKFILE": os.path.join(task.scratch, "xtables.lock")} if inside else None
        prefix = inside or task.inputs["privilege"]
        self._firewall = Firewall(task, address, port, [ident.port, connector_ident], prefix, env)
        self._daemons.callback(self._firewall.close)
        try:
            self._firewall.verdicts()
        except WorkFailed as error:
            problem = f"The firewall cannot start on {task.node}: {error}\n"
            if inside:
                raise Skipped(f"{problem}It needs iptables and a kernel with NFQUEUE.") from error
            raise WorkFailed(
                f"{problem}It needs iptables, CAP_NET_ADMIN and CAP_NET_RAW: see privilege under "
                "[firewall] in the site file."
            ) from error

    def verdicts(self) -> Dict[str, int]:
        assert self._firewall
        return self._firewall.verdicts()

    def unguard(self) -> None:
        self._daemons.close()

    def close(self) -> None:
        self.unguard()
        super().close()


def runs(task: Task) -> Iterator[Run]:
    use = task.inputs["use"]
    detected = task.peer.call("has_site_firewall")
    if use == "site" or (use == "auto" and detected and not task.peer.is_loopback):
        return _through_site_firewall(task)
    if task.peer.is_loopback:
        return _in_private_network(task)
    if use == "auto":
        raise Skipped(
            f"{task.peer.node} runs no User-Based Firewall. To let mitigauge add its own to the "
            'node for one port, set use = "own" under [firewall] in the site file.'
        )
    if detected:
        raise Skipped(
            f"{task.peer.node} runs the User-Based Firewall already, and two would be measured. "
            'Set use = "site" under [firewall] in the site file.'
        )
    return _through_own_firewall(task, inside=[])


def _through_site_firewall(task: Task) -> Iterator[Run]:
    task.identify(firewall="site")
    sender, connections = Sender(task, inside=[]), task.sizes["connections"]
    port = task.peer.call("listen", flavour=sender.flavour, address=task.peer.address, inside=[])
    while True:
        proof, before = task.peer.call("site_counter")
        task.note(firewall_proof=proof)
        if proof == firewalls.WEAK_PROOF:
            task.warn(
                "That the firewall judged each connection rests on a count of UDP datagrams, which "
                "other traffic also raises. For the kernel's own count, set firewall.privilege."
            )
        run = sender.run(port)
        judged = task.peer.call("site_counter")[1] - before
        if judged < connections:
            raise WorkFailed(
                f"The site's firewall on {task.peer.node} did not judge every connection: "
                f"{judged} {proof} for {connections} connections."
            )
        yield run


def _in_private_network(task: Task) -> Iterator[Run]:
    with contextlib.closing(PrivateNetwork(task)) as network:
        yield from _through_own_firewall(task, network.inside)


def _through_own_firewall(task: Task, inside: List[str]) -> Iterator[Run]:
    task.identify(firewall="own")
    task.note(firewall_proof="verdicts", private_network=bool(inside))
    sender, address = Sender(task, inside), task.peer.address
    port = task.peer.call("listen", flavour=sender.flavour, address=address, inside=inside)
    with contextlib.closing(Ident(task, address, port, inside)) as ident:
        task.peer.call(
            "guard", address=address, port=port, connector_ident=ident.port, inside=inside
        )
        try:
            while True:
                before = task.peer.call("verdicts")
                run = sender.run(port)
                after = task.peer.call("verdicts")
                _prove(task, {verdict: after[verdict] - before[verdict] for verdict in after})
                yield dict(run, judged=task.sizes["connections"])
        finally:
            # Now, because the private network may end before the server is closed.
            with contextlib.suppress(WorkFailed, OSError):
                task.peer.call("unguard")


def _prove(task: Task, verdicts: Dict[str, int]) -> None:
    if verdicts["accepted"] != task.sizes["connections"]:
        raise WorkFailed(
            f"The firewall judged {verdicts['accepted']} of {task.sizes['connections']} "
            "connections."
        )
    if verdicts["unanswered"]:
        task.warn("An owner look-up got no answer in a second, so a connection was tried again.")
