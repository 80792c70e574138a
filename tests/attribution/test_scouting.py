"""Scouting when boots go wrong. Saved states stand in for Slurm and the nodes."""

import time
from unittest.mock import Mock

import pytest

from mitigauge.boot.bundle import features
from mitigauge.campaign import scouting
from mitigauge.cluster.survey import Survey
from mitigauge.errors import InputError, MeasurementError
from mitigauge.plan.draft import Wishes, draft
from mitigauge.plan.folder import Folder, read_plan
from mitigauge.slurm.replies import Node


@pytest.fixture
def cluster(site, site_file, node, tmp_path, monkeypatch):
    """A node in `stale` has an old bundle, and answers a request for mds=off with a normal boot."""
    guest = node("haswell_server")
    folder = Folder(tmp_path, site, draft(site, Wishes(site=site_file(), attribute=True), []))
    folder.save_references("", dict.fromkeys(["n1", "n2"], guest.state()))
    known = Node("n1", frozenset(["IDLE"]), available=set(features(site)))
    tenancy = Mock(folder=folder, stale=set(), booted=[], available=known.available)
    tenancy.queue.nodes = lambda names: dict.fromkeys(names, known)

    def survey(queue, space, nodes, feature):
        boot = feature.removeprefix("mg_")[:-2]
        tenancy.booted.append(boot)
        is_lost = boot == "without_mds" and nodes[0] in tenancy.stale
        return Survey(states={nodes[0]: guest.state("production" if is_lost else boot)})

    monkeypatch.setattr(scouting, "survey", survey)
    return tenancy


def test_a_boot_that_fell_back_is_no_idle_switch_and_resuming_repeats_no_other(cluster):
    cluster.stale = {"n1", "n2"}
    with pytest.raises(MeasurementError, match=r"(?s)not booted with mds=off.*current bundle"):
        scouting.scout(cluster, None)
    assert cluster.folder.plan.needs_scouting
    cluster.stale, cluster.booted = {"n1"}, []
    assert scouting.scout(cluster, None)
    assert cluster.booted == [*["without_mds"] * 2, "without_mmio", "without_buffer_clearing"]
    assert not read_plan(cluster.folder.path).needs_scouting


def test_no_boot_begins_after_the_deadline(cluster):
    assert not scouting.scout(cluster, time.time() - 1)
    assert cluster.booted == []


def test_a_feature_that_slurm_lacks_is_named(cluster):
    cluster.available.remove("mg_without_pti_a")
    with pytest.raises(InputError, match=r"no feature mg_without_pti_a.*slurm-config"):
        scouting.scout(cluster, None)
