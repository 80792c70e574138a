"""Which mitigation costs what: the boots that tell them apart, and the share of each."""
