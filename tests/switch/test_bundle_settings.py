"""What a campaign with the bundle needs of slurm.conf."""

import pytest

from mitigauge.campaign.readiness import sharing
from mitigauge.node.slurm.replies import Node
from mitigauge.settings.site import Site, load_site
from mitigauge.switch.bundle import settings
from mitigauge.switch.interface import Cluster

READY = {
    "SLURM_VERSION": "22.05.8",
    "NodeFeaturesPlugins": "node_features/helpers",
    "AllowUserBoot": "root(0)",
    "RebootProgram": "/etc/mitigauge/reboot",
    "ResumeTimeout": "900 sec",
    "Prolog[0]": "/etc/mitigauge/guard",
    "PrologFlags": "Alloc,DeferBatch",
    "ResvEpilog": "/etc/mitigauge/expire",
}
POWER_SAVING = {"ResumeProgram": "/on", "SuspendProgram": "/off", "SuspendTime": "600 sec"}


def findings(changes, partition=None):
    nodes = {"n1": Node("n1", frozenset(["IDLE"]), partitions=frozenset(["normal"]))}
    cluster = Cluster(READY | changes, {"normal": partition or {}}, nodes, is_admin=True)
    return list(settings.findings(load_site("txgreen"), cluster, []))


def errors(changes, partition=None):
    return [each.found for each in findings(changes, partition) if each.level == "error"]


@pytest.mark.parametrize("changes", [{}, POWER_SAVING | {"SLURM_VERSION": "26.05.3"}])
def test_a_ready_controller_has_no_error(changes):
    assert errors(changes) == []


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"NodeFeaturesPlugins": "(null)"}, "lacks node_features/helpers"),
        ({"AllowUserBoot": "ALL"}, "any user can boot"),
        ({"RebootProgram": "(null)"}, "no RebootProgram"),
        ({"ResumeTimeout": "60 sec"}, "ResumeTimeout is 60 s"),
        ({"Prolog[0]": "(null)"}, "no Prolog"),
        ({"Prolog[0]": "/etc/prolog"}, "not the bundle's /etc/mitigauge/guard"),
        ({"Prolog[0]": "/etc/mitigauge/guard.old"}, "not the bundle's /etc/mitigauge/guard"),
        ({"PrologFlags": "Alloc"}, "lacks DeferBatch"),
        ({"ResvEpilog": "(null)"}, "no ResvEpilog"),
        ({"SlurmctldParameters": "reboot_from_controller"}, "on the controller"),
        (POWER_SAVING, "through ResumeProgram"),
    ],
)
def test_each_fault_of_the_controller_is_found(changes, told):
    (error,) = errors(changes)
    assert told in error


@pytest.mark.parametrize(
    ("key", "value"),
    [("RebootProgram", "/sbin/reboot"), ("ResvEpilog", "/etc/epilog")],
)
def test_what_may_bypass_the_bundle_is_a_warning(key, value):
    found = findings({key: value})
    assert [f.level for f in found if f.found.startswith(key.removesuffix("[0]"))] == ["warning"]


@pytest.mark.parametrize(
    ("partition", "told"),
    [
        ({}, None),
        ({"ResumeTimeout": "GLOBAL", "SuspendTime": "INFINITE"}, None),
        ({"ResumeTimeout": "60"}, "ResumeTimeout of partition normal is 60 s"),
        ({"SuspendTime": "300"}, "SuspendTime of partition normal switches power saving on"),
    ],
)
def test_a_partitions_own_settings_count(partition, told):
    found = errors(POWER_SAVING | {"SuspendTime": "NONE"}, partition)
    assert [told in each for each in found] == ([True] if told else [])


@pytest.mark.parametrize(
    ("value", "is_held", "count"),
    [("FORCE:2", False, 1), ("FORCE:2", True, 0), ("FORCE:1", False, 0)],
)
def test_forced_sharing_is_refused_unless_the_nodes_are_held(value, is_held, count):
    site = Site.model_validate({"slurm": {"nodes": "n1", "partition": "normal"}})
    found = sharing(site, {"normal": {"OverSubscribe": value}}, is_held)
    assert sum("overrides --exclusive" in each.found for each in found) == count
