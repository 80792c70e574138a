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
    """Each [[microcode]] table, with its nodes."""
    updates = [update for source in sources for update in source.updates]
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
        hint = f"\n  To measure the others, give: --nodes '{others}'" * bool(others)
        raise InputError(f"This microcode cannot be tried on every node.{listed}{hint}")
    return rows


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
        shown = ", ".join(known[:5]) + f" and {len(known) - 5} more" * (len(known) > 5)
        raise InputError(f"Its CPU is {cpu}, and the updates are for {shown}.")
    new = ucode.choice(held, running, platform)
    if new and new > running:
        return Microcode(cpu=cpu, old=old, new=hex(new))
    highest = max(update.revision for update in held)
    if state["cpu"]["vendor"] == ucode.AMD and highest > running:
        raise InputError(f"{ucode.amd_refusal(running, highest)}. {ucode.FLASH_ONLY}")
    if new is None:
        raise InputError(f"The updates for CPU {cpu} are not for its platform, {platform:#x}.")
    raise InputError(f"It runs {old}, so {new:#x} is no update.")


def needed(sources: Sequence[Source], rows: Sequence[Microcode]) -> list[Source]:
    """The image travels to each node for each boot, so other CPUs' files stay out of it."""
    cpus = {row.cpu for row in rows}
    return [each for each in sources if any(update.signature in cpus for update in each.updates)]
