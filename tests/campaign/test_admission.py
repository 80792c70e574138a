"""Which name a node's boot may be filed under."""

import pytest

from mitigauge.campaign import admission
from mitigauge.campaign.planning import RunOptions, make_plan
from mitigauge.node.state import read_state
from mitigauge.settings.site import load_site
from mitigauge.store.folder import Folder

SITE = """
[slurm]
nodes = "n[1-2]"
[boot]
method = "manual"
[configuration.no_thp]
arguments = ["transparent_hugepage=never"]
"""
NORMAL = read_state() | {"cmdline": "quiet"}
NO_THP = NORMAL | {"cmdline": "quiet transparent_hugepage=never"}
FLASHED = NORMAL | {"bios": {"vendor": "Acme", "version": "2.0", "date": "01/09/2027"}}


@pytest.fixture
def folder_for(tmp_path):
    def make(**options):
        (tmp_path / "site.toml").write_text(SITE)
        site = load_site(tmp_path / "site.toml")
        plan = make_plan(site, RunOptions(site=str(tmp_path / "site.toml"), **options), [])
        return Folder(tmp_path, site, plan)

    return make


def placed(folder, states):
    return {label: admission.nodes_in(folder, label, states) for label in folder.plan.labels}


def test_a_boot_with_arguments_of_its_own_is_never_production_nor_the_other_way_round(folder_for):
    folder = folder_for(configurations=("production", "no_thp"))
    states = {"n1": NORMAL, "n2": NO_THP}
    assert admission.production_boots(folder, "", states, is_manual=True) == ({"n1": NORMAL}, {})
    folder.save_production_states("", {"n1": NORMAL, "n2": NORMAL})
    assert placed(folder, states) == {"production": ["n1"], "no_thp": ["n2"]}


def test_a_flashed_node_is_never_before(folder_for):
    folder = folder_for(flash=True)
    folder.save_production_states("before", {"n1": NORMAL, "n2": NORMAL})
    assert placed(folder, {"n1": NORMAL, "n2": FLASHED})["before"] == ["n1"]


def test_after_needs_a_change_and_a_control_needs_none(folder_for):
    folder = folder_for(flash=True, controls="n2")
    folder.save_production_states("before", {"n1": NORMAL, "n2": NORMAL})
    right, wrong = {"n1": FLASHED, "n2": NORMAL}, {"n1": NORMAL, "n2": FLASHED}
    assert admission.production_boots(folder, "after", right, is_manual=False) == (right, {})
    normal, refused = admission.production_boots(folder, "after", wrong, is_manual=False)
    assert normal == {}
    assert "as they were before" in refused["n1"]
    assert refused["n2"] == "It is a control, yet its bios changed."
