"""Discovering switches when boots go wrong. Saved states stand in for Slurm and the nodes."""

import time
from unittest.mock import Mock

import pytest

from mitigauge.campaign import discovery
from mitigauge.campaign.planning import RunOptions, make_plan
from mitigauge.errors import InputError, MeasurementError
from mitigauge.jobs.states import Readings
from mitigauge.node.slurm.replies import Node
from mitigauge.store.folder import Folder
from mitigauge.store.plan import read_plan
from mitigauge.switch.bundle.files import features


@pytest.fixture
def cluster(site, site_file, node, tmp_path, monkeypatch):
    """A node in `stale` has an old bundle, and answers a request for mds=off with production."""
    guest = node("haswell_server")
    folder = Folder(
        tmp_path, site, make_plan(site, RunOptions(site=site_file(), attribute=True), [])
    )
    folder.save_production_states("", dict.fromkeys(["n1", "n2"], guest.state()))
    known = Node("n1", frozenset(["IDLE"]), available=set(features(site)))
    session = Mock(folder=folder, stale=set(), booted=[], available=known.available)
    session.tell = folder.log
    session.boot.return_value = {}
    session.queue.nodes = lambda names: dict.fromkeys(names, known)

    def read_states(queue, space, nodes, feature):
        boot = feature.removeprefix("mg_")[:-2]
        session.booted.append(boot)
        is_lost = boot == "without_mds" and nodes[0] in session.stale
        return Readings(states={nodes[0]: guest.state("production" if is_lost else boot)})

    monkeypatch.setattr(discovery, "read_states", read_states)
    return session


def test_a_boot_that_fell_back_is_no_idle_switch_and_resuming_repeats_no_other(cluster):
    cluster.stale = {"n1", "n2"}
    with pytest.raises(MeasurementError, match=r"(?s)not booted with mds=off.*current bundle"):
        discovery.discover_switches(cluster, None)
    assert cluster.folder.plan.needs_discovery
    cluster.stale, cluster.booted = {"n1"}, []
    assert discovery.discover_switches(cluster, None)
    assert cluster.booted == [*["without_mds"] * 2, "without_mmio", "without_buffer_clearing"]
    assert not read_plan(cluster.folder.path).needs_discovery


def test_no_boot_begins_after_the_deadline(cluster):
    assert not discovery.discover_switches(cluster, time.time() - 1)
    assert cluster.booted == []


def test_a_feature_that_slurm_lacks_is_named(cluster):
    cluster.available.remove("mg_without_pti_a")
    with pytest.raises(InputError, match=r"no feature mg_without_pti_a.*slurm-config"):
        discovery.discover_switches(cluster, None)
