"""Says which nodes a site has, which share a job, and which are paired.

Groups and pairs stay the same for a whole campaign.
"""

from collections.abc import Collection, Sequence

from mitigauge.node.job.worker import node_name
from mitigauge.settings.site import Site
from mitigauge.settings.values import expand_nodes

#: The nodes of one run, with the leader first: one, a pair, or the group of an application.
Unit = tuple[str, ...]
#: A benchmark on a unit.
Cell = tuple[str, Unit]


def groups(nodes: Sequence[str], size: int, controls: Collection[str] = ()) -> list[list[str]]:
    """Divide nodes into the groups that share a job.

    Controls never share a group, and so never a pair, with nodes that will be flashed.
    """
    size = max(2, size - size % 2)
    found: list[list[str]] = []
    apart = set(controls)
    for kind in (False, True):
        alike = [node for node in nodes if (node in apart) == kind]
        cut = [alike[start : start + size] for start in range(0, len(alike), size)]
        if len(cut) > 1 and len(cut[-1]) == 1:
            cut[-2:] = [cut[-2] + cut[-1]]
        found += cut
    return found


def units(group: Sequence[str], placement: str, span: int = 1) -> list[Unit]:
    """Divide a group into the nodes of single runs.

    A lone node pairs with itself, and an odd one out with the node before it. Runs that span nodes
    leave the rest idle. Too few nodes make one short unit, which is skipped.
    """
    if span > 1:
        starts = range(0, max(1, len(group) - span + 1), span)
        return [tuple(group[start : start + span]) for start in starts]
    if placement != "pair" or len(group) == 1:
        return [(node,) for node in group]
    pairs: list[Unit] = list(zip(group[::2], group[1::2], strict=False))
    if len(group) % 2:
        pairs.append((group[-1], group[-2]))
    return pairs


def nodes_of(some: Collection[Unit]) -> list[str]:
    return list(dict.fromkeys(node for unit in some for node in unit))


def site_nodes(site: Site) -> list[str]:
    return expand_nodes(site.slurm.nodes) if site.slurm.nodes else [node_name()]
