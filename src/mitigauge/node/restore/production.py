"""Whether a state is a node's production."""

from typing import List

from mitigauge.node.arguments import labels, spelled, weakening
from mitigauge.node.restore.order import Order
from mitigauge.node.schema import State
from mitigauge.node.state.verify import verify


def booted_with(name: str, words: List[str]) -> List[str]:
    return [f"{name} is not in production: it was booted with {' '.join(words)}."] if words else []


def faults(order: Order, name: str, state: State) -> List[str]:
    """Against the state that the node had before the campaign."""
    expectation = order.expectations[name]
    usual = set(map(spelled, (expectation["like"]["cmdline"] or "").split()))
    added = [word for word in (state["cmdline"] or "").split() if spelled(word) not in usual]
    left = weakening(added, order.rules) + labels(state["cmdline"])
    return verify(state, expectation).faults + booted_with(name, left)
