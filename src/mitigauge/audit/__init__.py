"""Whether every node of a fleet has the same kernel, microcode, BIOS and mitigations."""
