"""Decides what becomes of production's own kernel arguments in another boot."""

from collections.abc import Sequence

from mitigauge.node.arguments import name_of, spelled
from mitigauge.settings.mitigations import catalogue, spellings, switch_names, switching_off
from mitigauge.settings.schema import BootTable

_ALL = "mitigations"


def usual_arguments(boot: BootTable) -> set[str]:
    """Return all the arguments that the site file says production has, in one spelling."""
    return set(map(spelled, [*boot.base_arguments, *boot.production_arguments]))


def _switching_on(arguments: Sequence[str]) -> list[str]:
    off = switching_off(arguments)
    return [word for word in arguments if name_of(word) in switch_names() and word not in off]


def others_kept_off(boot: BootTable, arguments: Sequence[str]) -> list[str]:
    """Return arguments to replace production's `mitigations=off`, if it would override `arguments`.

    Dropping it alone would turn every mitigation on, and charge them all to one switch.
    """
    names = set(map(name_of, arguments))
    if "mitigations=off" not in boot.production_arguments or _ALL in names:
        return []
    if not _switching_on(arguments):
        return []
    own = spellings(arguments)
    every = (word for each in catalogue().mitigation.values() for word in each.off)
    return [word for word in every if name_of(word) not in own]


def in_the_way(boot: BootTable, arguments: Sequence[str]) -> set[str]:
    """Return the names of the `production_arguments` that could defeat `arguments`."""
    names = spellings(arguments) | set(map(name_of, arguments))
    on = set(map(name_of, _switching_on(arguments)))
    if _ALL in on:
        names.update(map(name_of, switching_off(boot.production_arguments)))
    elif on and "mitigations=off" in boot.production_arguments:
        names.add(_ALL)
    return names.intersection(map(name_of, boot.production_arguments))


def overriding(boot: BootTable, arguments: Sequence[str]) -> list[str]:
    """Return the `base_arguments` that defeat `arguments`. Every boot has them."""
    names = spellings(_switching_on(arguments)).intersection(catalogue().overriding)
    return [word for word in boot.base_arguments if name_of(word) in names]
