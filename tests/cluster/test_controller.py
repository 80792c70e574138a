import pytest

from mitigauge.node.slurm.replies import Node
from mitigauge.settings.site import Site, load_site
from mitigauge.switch import controller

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


def errors(changes):
    found = controller.findings(load_site("txgreen"), READY | changes, True, True)
    return [each.found for each in found if each.level == "error"]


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
    [("RebootProgram", "/sbin/reboot"), ("Prolog[0]", "/etc/prolog"), ("PrologFlags", "Alloc")],
)
def test_what_may_bypass_the_bundle_is_a_warning(key, value):
    found = controller.findings(load_site("txgreen"), READY | {key: value}, True, True)
    assert [f.level for f in found if f.found.startswith(key.removesuffix("[0]"))] == ["warning"]


@pytest.mark.parametrize(
    ("partition", "told"),
    [
        ({}, None),
        ({"OverSubscribe": "FORCE:1", "ResumeTimeout": "GLOBAL", "SuspendTime": "INFINITE"}, None),
        ({"ResumeTimeout": "60"}, "ResumeTimeout of partition normal is 60 s"),
        ({"SuspendTime": "300"}, "SuspendTime of partition normal switches power saving on"),
        ({"OverSubscribe": "FORCE:2"}, "overrides --exclusive"),
    ],
)
def test_a_partitions_own_settings_count(partition, told):
    site = Site.model_validate({"slurm": {"nodes": "n1", "partition": "normal"}})
    nodes = {"n1": Node("n1", frozenset(["IDLE"]), partitions=frozenset(["normal"]))}
    config = READY | POWER_SAVING | {"SuspendTime": "NONE"}
    found = controller.partition_findings(site, config, {"normal": partition}, nodes, True)
    assert [told in each.found for each in found] == [True] * bool(told)
