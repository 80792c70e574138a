"""`python3 -m mitigauge.node.probe`: `mitigauge state --probe --json` for an old Python."""

import json

from mitigauge.node.state import read_state
from mitigauge.node.state.probe import probe

if __name__ == "__main__":
    state = read_state()
    probes = {name: found._asdict() for name, found in probe(state).items()}
    print(json.dumps({**state, "probes": probes}, indent=2))
