"""Runs the site's own Prolog or ResvEpilog, whose place in slurm.conf the bundle has taken."""

import os


def run_sites_own(folder: str, program: str, arguments: "list[str]") -> int:
    """Run the site's programs as Slurm would, in turn until one fails, and return its code."""
    path = f"{folder}/{program}.next"
    if not os.path.exists(path):
        return 0
    import glob
    import subprocess

    from mitigauge.node.boot import trust

    trust.require(path)
    with open(path, "rb") as file:
        patterns = file.read().splitlines()
    for pattern in patterns:
        # Slurm runs a pattern's matches in reverse alphabetical order.
        for match in sorted(glob.glob(pattern), reverse=True) or [pattern]:
            code = subprocess.call([os.fsdecode(match), *arguments])
            if code:
                return code
    return 0
