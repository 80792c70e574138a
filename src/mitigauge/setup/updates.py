"""Matches a vendor's microcode files to the nodes."""

from collections.abc import Sequence

from mitigauge.errors import InputError
from mitigauge.images.microcode import Source
from mitigauge.jobs.states import Readings
from mitigauge.node.boot import ucode
from mitigauge.node.schema import State
from mitigauge.settings.schema import Microcode
from mitigauge.settings.values import fold_nodes


def revisions(sources: Sequence[Source], seen: Readings) -> dict[Microcode, list[str]]:
    """Return each [[microcode]] table with its nodes, or raise InputError if a node has none."""
    updates = _in_image_order(sources)
    rows: dict[Microcode, list[str]] = {}
    refused: dict[str, list[str]] = {}
    for node, state in sorted(seen.states.items()):
        try:
            rows.setdefault(_row(updates, state, seen.facts[node]["platform"]), []).append(node)
        except InputError as error:
            refused.setdefault(str(error), []).append(node)
    if refused:
        listed = "".join(f"\n  {fold_nodes(nodes)}: {why}" for why, nodes in refused.items())
        others = fold_nodes(node for nodes in rows.values() for node in nodes)
        if others:
            listed += f"\n  To measure the others, give: --nodes '{others}'"
        raise InputError(f"This microcode cannot be tried on every node.{listed}")
    return rows


def _in_image_order(sources: Sequence[Source]) -> list[ucode.Update]:
    """Return the updates, with AMD's containers numbered as they lie in one image of them all."""
    updates, offset = list[ucode.Update](), 0
    for source in sources:
        updates += [each._replace(container=each.container + offset) for each in source.updates]
        offset += len(source.data)
    return updates


def _row(updates: Sequence[ucode.Update], state: State, platform: int) -> Microcode:
    cpu, old = state["cpu"]["signature"], state["microcode"]
    if not (cpu and old):
        raise InputError(
            f"It is {state['architecture']}, and shows no single microcode revision. "
            "Measure a firmware update with --flash."
        )
    running, held = int(old, 16), [update for update in updates if update.signature == cpu]
    if not held:
        known = sorted({update.signature for update in updates})
        shown = ", ".join(known[:5])
        if len(known) > 5:
            shown += f" and {len(known) - 5} more"
        raise InputError(f"Its CPU is {cpu}, and the updates are for {shown}.")
    new = ucode.choice(held, running, platform)
    if new and new > running:
        return Microcode(cpu=cpu, old=old, new=hex(new))
    highest = max(update.revision for update in held)
    hidden = [u.revision for u in held if ucode.amd_loads(running, u.revision)]
    if state["cpu"]["vendor"] == ucode.AMD and new and max(hidden) > running:
        raise InputError(
            f"It runs {old}, and Linux would take {new:#x}: the last patch for this CPU in the "
            f"first container that has one. Give only the file that holds {max(hidden):#x}."
        )
    if state["cpu"]["vendor"] == ucode.AMD and highest > running:
        raise InputError(f"{ucode.amd_refusal(running, highest)}. {ucode.FLASH_ONLY}")
    if new is None:
        raise InputError(f"The updates for CPU {cpu} are not for its platform, {platform:#x}.")
    raise InputError(f"It runs {old}, so {new:#x} is no update.")


def needed(sources: Sequence[Source], rows: Sequence[Microcode]) -> list[Source]:
    """Return the sources for the nodes' CPUs. The image is sent for each boot, so it is small."""
    cpus = {row.cpu for row in rows}
    return [each for each in sources if any(update.signature in cpus for update in each.updates)]
