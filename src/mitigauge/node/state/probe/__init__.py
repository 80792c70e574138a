"""Evidence for a state that does not rest on the kernel's word. The probes only observe."""

from typing import Dict

from mitigauge.node.schema import State
from mitigauge.node.state.probe import branches, pagetables
from mitigauge.node.state.probe.evidence import ProbeResult


def probe(state: State) -> Dict[str, ProbeResult]:
    return {
        "pti": pagetables.observe().against(state["pti"]),
        "retpoline": branches.observe(state).against(state["retpoline"]),
    }
