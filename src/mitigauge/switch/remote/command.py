"""Hands each request to the site's own programs, as one JSON object on standard input."""

import json
import shutil
from collections.abc import Mapping, Sequence

from mitigauge.node.boot import label
from mitigauge.node.boot.boots import Boot
from mitigauge.node.boot.command import request_for
from mitigauge.node.finding import Finding
from mitigauge.node.schema import State
from mitigauge.settings.site import Site
from mitigauge.switch.boots import boots_of
from mitigauge.switch.remote.adaptor import Adaptor
from mitigauge.switch.remote.calls import call, call_each
from mitigauge.switch.route import Failures

_SECONDS = 300


def _request(boot: Boot, nodes: Sequence[str]) -> bytes:
    return json.dumps(request_for(boot) | {"node": nodes[0], "nodes": list(nodes)}).encode() + b"\n"


def _for_each(command: Sequence[str], boot: Boot, nodes: Sequence[str]) -> Failures:
    replies = call_each(nodes, lambda node: (command, _request(boot, [node])), _SECONDS)
    return {node: f"{reply.fault}." for node, reply in replies.items() if reply.fault}


class SiteCommands(Adaptor):
    def __init__(self, site: Site, production: Mapping[str, State]):
        super().__init__(site, production)
        self.can_reboot = self.must_reboot = bool(site.boot.reboot_command)

    def reboot(self, boot: Boot, nodes: Sequence[str]) -> Failures:
        """Call the program once for each node, since a call that fails may not be repeated.

        `ssh NODE reboot` often reboots the node and exits with 255.
        """
        return _for_each(self.site.boot.reboot_command, boot, nodes)

    def arm(self, boot: Boot, nodes: Sequence[str]) -> Failures:
        command = self.site.boot.command
        reply = call(command, _request(boot, nodes), _SECONDS)
        if reply.is_late:
            return dict.fromkeys(nodes, f"{reply.fault}.")
        if not (fault := reply.fault) or len(nodes) == 1:
            return {nodes[0]: f"{fault}."} if fault else {}
        # An exit code cannot say which node failed. The program may not bear running twice at once.
        return {node: why for each in nodes for node, why in self.arm(boot, [each]).items()}

    def withdraw(self, nodes: Sequence[str]) -> Failures:
        return self.arm(boots_of(self.site)[label.NORMAL], nodes)

    def findings(self, boots: Sequence[Boot], nodes: Sequence[str]) -> dict[str, list[Finding]]:
        commands = {
            "command": self.site.boot.command,
            "reboot_command": self.site.boot.reboot_command,
        }
        found = [_found(key, command[0]) for key, command in commands.items() if command]
        return dict.fromkeys(nodes, found)


def _found(key: str, name: str) -> Finding:
    if program := shutil.which(name):
        return Finding("ok", f"boot.{key} runs {program}")
    missing = f"boot.{key}'s program {name} is missing or not executable"
    return Finding("error", missing, "Install it on this machine.")
