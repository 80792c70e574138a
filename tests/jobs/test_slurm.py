"""What is said to Slurm, and how its answers are read."""

import os
import subprocess

import pytest

from mitigauge.node.slurm.drains import Drain, ForeignDrains, foreign_drain, is_lost
from mitigauge.node.slurm.replies import Node, node_of, states
from mitigauge.settings.values import fold_nodes

TEST_BOOT = frozenset(["mg_mainline_pti_a"])


def node(state, reason="", active=TEST_BOOT):
    return Node("n1", states(state), reason, active)


@pytest.mark.parametrize(
    "names",
    [
        ["r1i0n0", "r1i1n0"],
        ["r1i0n0", "r1i0n1", "r1i1n0", "r1i1n1", "r2i0n07"],
        ["cn01-ib", "cn02-ib"],
        ["n9", "n10", "n011", "login"],
    ],
)
def test_slurm_reads_a_host_list_as_it_was_meant(names, tmp_path):
    (tmp_path / "slurm.conf").write_text("ClusterName=none\nSlurmctldHost=localhost\n")
    environment = os.environ | {"SLURM_CONF": str(tmp_path / "slurm.conf")}
    command = ["scontrol", "show", "hostnames", fold_nodes(names)]
    assert sorted(subprocess.check_output(command, env=environment, text=True).split()) == sorted(
        names
    )


@pytest.mark.parametrize(
    ("state", "reason", "kept"),
    [
        ("IDLE+DRAIN", "bad DIMM", Drain("DRAIN", "bad DIMM")),
        ("DOWN+DRAIN+REBOOT_ISSUED", "NHC: a : b : reboot issued", Drain("DRAIN", "NHC: a : b")),
        ("DOWN", "bad DIMM : reboot issued : reboot timed out", Drain("DRAIN", "bad DIMM")),
        ("DOWN", "ticket 12", Drain("DOWN", "ticket 12")),
        ("IDLE+DRAIN", "mitigauge: not verified back in production", None),
        ("DOWN", "Node unexpectedly rebooted", None),
        ("IDLE+DRAIN+INVALID_REG", "Low RealMemory (reported:10 < 100.00% of configured:20)", None),
        ("IDLE+DRAIN", "Prolog error", None),
    ],
)
def test_whose_drain_it_is(state, reason, kept):
    assert foreign_drain(node(state, reason)) == kept


def test_a_prolog_error_in_production_is_the_sites_own():
    assert foreign_drain(node("IDLE+DRAIN", "Prolog error", frozenset(["mg_normal"])))


def test_a_node_that_slurm_is_rebooting_is_not_lost():
    assert not is_lost(node("DOWN+DRAIN+REBOOT_ISSUED", "Reboot ASAP : reboot issued"))
    assert is_lost(node("DOWN+NOT_RESPONDING", "Reboot ASAP : reboot timed out"))


def test_a_reason_that_slurm_overwrites_is_kept_until_someone_resumes_the_node():
    drains = ForeignDrains({})
    drains.note([node("IDLE+DRAIN", "bad DIMM")])
    drains.note([node("IDLE+DRAIN+INVALID_REG", "Reported active features (mg_normal) differ")])
    assert drains.known == {"n1": Drain("DRAIN", "bad DIMM")}
    drains.note([node("IDLE")])
    assert drains.known == {}


def test_a_reason_cannot_pass_for_a_key():
    read = node_of("NodeName=n1 State=IDLE+DRAIN Reason=was State=IDLE once [root@1700000000]")
    assert (read.has("DRAIN"), read.reason) == (True, "was State=IDLE once")


def test_a_drain_that_is_made_during_our_reboot_is_kept_though_slurm_lifts_it():
    drains = ForeignDrains({})
    drains.note_own_reboot(["n1"])
    drains.note([node("DOWN+DRAIN+REBOOT_ISSUED", "bad DIMM : reboot issued")])
    drains.note([node("IDLE")])
    assert drains.known == {"n1": Drain("DRAIN", "bad DIMM")}
