"""Hands each request to the site's own programs, as one JSON object on standard input."""

import json
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from mitigauge.node.boot import label
from mitigauge.node.boot.boots import Boot
from mitigauge.node.boot.command import request_for
from mitigauge.node.finding import Finding
from mitigauge.node.schema import State
from mitigauge.settings.site import Site
from mitigauge.switch.boots import boots_of
from mitigauge.switch.remote.adaptor import AT_ONCE, Adaptor
from mitigauge.switch.route import Failures

_SECONDS = 300


def run(command: Sequence[str], boot: Boot, nodes: Sequence[str]) -> Failures:
    """Run a program for some nodes. After a failure, each is tried alone to see which failed."""
    request = request_for(boot) | {"node": nodes[0], "nodes": list(nodes)}
    try:
        done = subprocess.run(
            command,
            input=json.dumps(request) + "\n",
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return dict.fromkeys(nodes, f"{shlex.join(command)} failed: {error}.")
    if not done.returncode:
        return {}
    if len(nodes) > 1:
        return {node: why for each in nodes for node, why in run(command, boot, [each]).items()}
    said = (done.stderr or done.stdout).strip()
    return {nodes[0]: f"{shlex.join(command)} exited with {done.returncode}: {said}"}


class Command(Adaptor):
    def __init__(self, site: Site, production: Mapping[str, State]):
        super().__init__(site, production)
        self.can_reboot = self.must_reboot = bool(site.boot.reboot_command)

    def reboot(self, boot: Boot, nodes: Sequence[str]) -> Failures:
        """Call the program once for each node, since a call that fails may not be repeated.

        `ssh NODE reboot` often reboots the node and exits with 255.
        """
        command = self.site.boot.reboot_command
        with ThreadPoolExecutor(AT_ONCE) as pool:
            results = list(pool.map(lambda node: run(command, boot, [node]), nodes))
        return {node: why for failures in results for node, why in failures.items()}

    def arm(self, boot: Boot, nodes: Sequence[str]) -> Failures:
        return run(self.site.boot.command, boot, nodes)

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
