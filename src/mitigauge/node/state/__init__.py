"""Reads a node's mitigations, microcode and kernel, and verifies them.

The ways in are read_state() and verify.verify(). Of mitigauge, this package may import only
node.schema and node.arguments, because `mitigauge state` must start quickly.
"""

from mitigauge.node.state.live import make_state, read_state

__all__ = ["make_state", "read_state"]
