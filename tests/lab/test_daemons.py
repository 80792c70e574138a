"""The lab of daemons does to its nodes what the drill takes it to do."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

import mitigauge

pytestmark = [pytest.mark.lab, pytest.mark.slow]

ARM = r"""printf '  if ! linux /vmlinuz %s; then reboot; fi\n' mitigauge=x > /boot/grub/custom.cfg
grub-reboot mitigauge"""


def ssh(lab, command):
    words = [lab.folder / "bin/ssh", "-T", "-oBatchMode=yes", "-l", "root", "--", "n1", command]
    return subprocess.run(words, capture_output=True, text=True)


def next_boot(lab, start):
    """Return the command line of the boot that `start` leads to."""
    count = len(lab.boots("n1"))
    start()
    lab.wait_until(lambda: len(lab.boots("n1")) > count and not ssh(lab, "true").returncode, 60)
    return ssh(lab, "cat /proc/cmdline").stdout


def test_grub_sees_a_one_shot_entry_once_and_only_after_a_clean_shutdown(start_lab):
    lab = start_lab("--nodes", 1, "--boot-seconds", 6, guests=False, remote="ssh")
    began = time.monotonic()
    assert next_boot(lab, lambda: ssh(lab, f"{ARM}; reboot")) == "mitigauge=x\n"
    assert time.monotonic() - began > 6
    assert "mitigauge" not in next_boot(lab, lambda: lab.do("fault", "n1", "reset"))
    ssh(lab, "rm /boot/grub/custom.cfg; reboot")
    next_boot(lab, lambda: None)
    ended = []
    assert "mitigauge" not in next_boot(lab, lambda: ended.append(ssh(lab, f"{ARM}; reboot -f")))
    assert ended[0].returncode == 255


def on_node(lab, module, call):
    """Return what a function of node/boot gives on the node."""
    path = Path(mitigauge.__file__).parents[1]
    code = f"from mitigauge.node.boot import {module}; print({module}.{call})"
    done = ssh(lab, f"PYTHONPATH={path} {sys.executable} -B -c '{code}'")
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_default_is_production_and_a_flushed_entry_outlasts_a_reset(start_lab):
    lab = start_lab("--nodes", 1, guests=False, remote="ssh")
    assert "default entry is the running boot" in on_node(lab, "next_boot", 'findings("grub")')
    ssh(lab, ARM)
    on_node(lab, "durable", 'show_to_grub(["/boot"])')
    assert next_boot(lab, lambda: ssh(lab, "reboot -f")) == "mitigauge=x\n"


def test_an_idle_node_is_switched_off_and_a_sick_one_is_drained_as_it_boots(start_lab):
    lab = start_lab("--nodes", 1, guests=False, remote="ssh", power_saving=True, health_check=True)
    lab.wait_until(lambda: "powered_down" in lab.health()["n1"][0], 120)
    assert (lab.node("n1")["power"], ssh(lab, "true").returncode) == ("off", 255)
    lab.sicken("n1")
    lab.slurm("scontrol", "update", "NodeName=n1", "State=POWER_UP")
    lab.wait_until(lambda: "NHC" in lab.health()["n1"][2], 60)
    assert [boot["is_sick"] for boot in lab.boots("n1")] == [False, True]


def test_the_controller_stays_away_as_long_as_it_is_told(start_lab):
    lab = start_lab("--nodes", 1, guests=False)
    with lab.start("lab", "restart-controller", "--away-seconds", "15") as restart:
        lab.wait_until(lambda: "DOWN" in lab.run_slurm("scontrol", "ping").stdout, 30)
        assert restart.wait() == 0
    assert lab.job("echo back") == "back\n"
