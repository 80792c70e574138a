import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark


@rfm.simple_test
class netcat(Benchmark):
    """One-byte TCP connections between two nodes, with netcat at both ends.

    Each connection is a new netcat process. The server must have counted one byte for each.
    """

    suite = "paper"
    sources = "netcat"
    program = "netcat_runs.py"
    placement = "pair"
    make_target = None

    # flavour: "openbsd", "traditional", "ncat", or "auto" for the first of these that is installed.
    connections = variable(int)
    flavour = variable(str)
    protocols = {
        "smoke": {"connections": 10, "flavour": "auto", "runs": 2, "estimate_seconds": 0.1},
        "quick": {"connections": 1000, "flavour": "auto", "estimate_seconds": 3},
        "paper": {"connections": 1000, "flavour": "auto", "estimate_seconds": 3},
    }
