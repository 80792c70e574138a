from pathlib import Path
from typing import Any

import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark
from mitigauge.settings.site import Site


@rfm.simple_test
class netcat_ubf(Benchmark):
    """The netcat connections behind a user-based firewall.

    A daemon holds each new connection until it knows who owns both ends: the site's User-Based
    Firewall where that runs, else mitigauge's own. It must have judged every connection.
    """

    suite = "paper"
    sources = "netcat"
    program = "netcat_ubf_runs.py"
    placement = "pair"

    # flavour: "openbsd", "traditional", "ncat", or "auto" for the first of these that is installed.
    connections = variable(int)
    flavour = variable(str)
    protocols = {
        "smoke": {"connections": 10, "flavour": "auto", "runs": 2, "estimate_seconds": 0.1},
        "quick": {"connections": 1000, "flavour": "auto", "estimate_seconds": 3},
        "paper": {"connections": 1000, "flavour": "auto", "estimate_seconds": 3},
    }

    @staticmethod
    def inputs(site: Site, sizes: dict[str, Any], folder: Path) -> dict[str, Any]:
        return {"use": site.firewall.use, "privilege": list(site.firewall.privilege)}
