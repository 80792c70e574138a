"""Nodes are divided into groups and pairs."""

from hypothesis import given
from hypothesis import strategies as st

from mitigauge.settings import layout


@given(st.integers(1, 40), st.integers(1, 12), st.sets(st.integers(0, 39)))
def test_every_node_is_in_one_group_and_one_pair_of_its_own_kind(count, size, marked):
    nodes = [f"n{n}" for n in range(count)]
    controls = {f"n{n}" for n in marked}
    groups = layout.groups(nodes, size, controls)
    assert sorted(node for group in groups for node in group) == sorted(nodes)
    for group in groups:
        assert len({node in controls for node in group}) == 1
        assert sorted(layout.nodes_of(layout.units(group, "pair"))) == sorted(group)
