"""A node's mitigations, microcode and kernel: reading them, and verifying them."""

from mitigauge.node.state.live import make_state, read_state

__all__ = ["make_state", "read_state"]
