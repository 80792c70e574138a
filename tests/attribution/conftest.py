"""Nodes as tables of the lines that each boot changes.

guests.json was read from QEMU guests of two CPU models on Debian 12's Linux 6.1.
"""

import json
from pathlib import Path

import pytest

from mitigauge.attribution.grouping import Grouping
from mitigauge.node.state import make_state
from mitigauge.settings.mitigations import switched_boots
from mitigauge.settings.site import load_site

GUESTS = json.loads(Path(__file__).with_name("guests.json").read_text())


class Node:
    def __init__(self, boots):
        self.boots = {name: dict(lines) for name, lines in boots.items()}

    def state(self, boot="production", **known):
        lines = self.boots["production"] | self.boots[boot]
        cpu = {"vendor": "GenuineIntel", "name": "Xeon", "signature": "6-63-2", "count": 2}
        cmdline = " ".join(["quiet", *switched_boots().get(boot, ())])
        known = {"kernel": "6.1.0", "hostname": "n1", "cpu": cpu, "cmdline": cmdline} | known
        return make_state(lines, ["fpu"], ["0x2e"]) | known

    def discover(self):
        self.seen = {}
        while boot := Grouping(self.state(), self.seen).next_boot():
            self.seen[boot] = self.state(boot)
        return Grouping(self.state(), self.seen).findings()


@pytest.fixture
def node():
    """A guest by its name, or a node from a table."""
    return lambda boots: Node(GUESTS[boots] if isinstance(boots, str) else boots)


@pytest.fixture
def site_file(tmp_path):
    def write(boot="attribute = true", slurm='reservation = "window"'):
        path = tmp_path / "mine.toml"
        path.write_text(f'[slurm]\nnodes = "n[1-3]"\n{slurm}\n[boot]\n{boot}\n')
        return str(path)

    return write


@pytest.fixture
def site(site_file):
    return load_site(site_file())
