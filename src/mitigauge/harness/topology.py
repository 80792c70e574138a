"""The nodes' processor as ReFrame describes one, found without a job."""

from collections.abc import Collection

from reframe.utility.cpuinfo import cpuinfo

from mitigauge.errors import InputError
from mitigauge.node.slurm.client import Slurm
from mitigauge.settings.site import Site
from mitigauge.settings.values import expand_nodes


def processor(site: Site, among: Collection[str]) -> object:
    """Of the smallest of these nodes, so that work sized by it fits all. Empty if unknown."""
    if site.is_local:
        return dict(cpuinfo())
    try:
        listed = Slurm(site.slurm.bin).call(
            "sinfo", "--noheader", "--all", "--exact", "-o%N %X %Y %Z"
        )
    except InputError:  # Listing the checks needs no Slurm, and a run reports this by itself.
        return {}
    rows, ours = map(str.split, listed.splitlines()), set(among)
    shapes = [
        [int(number) for number in shape]
        for nodes, *shape in (row for row in rows if len(row) == 4)
        if all(map(str.isdigit, shape)) and ours.intersection(expand_nodes(nodes))
    ]
    found = [
        {
            "num_cpus": sockets * cores * threads,
            "num_cpus_per_core": threads,
            "num_cpus_per_socket": cores * threads,
            "num_sockets": sockets,
        }
        for sockets, cores, threads in shapes
    ]
    return min(found, key=lambda each: each["num_cpus"], default={})
