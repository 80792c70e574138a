"""Says which sites and nodes an attribution can run on."""

from collections import Counter
from collections.abc import Mapping

from mitigauge.attribution import switches
from mitigauge.node.schema import State


def why_not_attributable(production: State) -> str | None:
    """Say why nothing can be attributed on a node, or return None."""
    if production["architecture"] not in (None, "x86_64"):
        return f"It is {production['architecture']}, and the switches known are those of x86-64."
    if not any(reading.is_on for reading in switches.read(production).values()):
        return "It has no mitigation on in production, so there is nothing to attribute."
    return None


def unlike_nodes(states: Mapping[str, State], admitted: Mapping[str, State]) -> dict[str, str]:
    """Return the nodes that differ from those already admitted, and say how each differs.

    While none is admitted, the commonest kind of node is the standard.
    """
    kinds = {node: switches.kind_of(state) for node, state in {**states, **admitted}.items()}
    tally = Counter(frozenset(kinds[node].items()) for node in sorted(admitted or states))
    usual = dict(tally.most_common(1)[0][0]) if tally else {}
    found = {}
    for node in states:
        own = kinds[node]
        if keys := [key for key in [*own, *sorted(usual)] if own.get(key) != usual.get(key)]:
            found[node] = (
                f"In production it differs from the nodes measured in {keys[0]}: "
                f"{own.get(keys[0], 'none')}, against {usual.get(keys[0], 'none')}. Shares hold "
                "for one kind of node: give each kind its own slurm.nodes and campaign."
            )
    return found
