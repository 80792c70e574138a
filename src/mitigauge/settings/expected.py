"""Holds a state against a configuration, outside any campaign."""

from collections.abc import Sequence
from typing import NamedTuple

from mitigauge.node.arguments import LABEL, labels
from mitigauge.node.schema import State
from mitigauge.node.state.verify import verify, verify_production
from mitigauge.settings.configurations import Configuration, resolve
from mitigauge.settings.mitigations import switching_off
from mitigauge.settings.site import load_site


class Expected(NamedTuple):
    configuration: str
    matches: bool
    faults: list[str]
    notes: list[str]


def candidates(name: str, site_name: str | None) -> list[Configuration]:
    """On a site with several kernels, a bare name is met by any of them."""
    return resolve(load_site(site_name) if site_name else None, [name])


def in_test_boot(state: State, allowed: Sequence[str] = ()) -> list[str]:
    """The fault of a node whose command line has a label, other than these features'."""
    found = [word for word in labels(state["cmdline"]) if word.removeprefix(LABEL) not in allowed]
    hint = "If no campaign has it, run: mitigauge restore"
    return [f"It is in a test boot ({word}). {hint}" for word in found[:1]]


def verified(state: State, allowed: Sequence[Configuration]) -> Expected:
    (faults, notes), chosen = min(
        ((verify(state, candidate.expectation), candidate) for candidate in allowed),
        key=lambda pair: len(pair[0].faults),
    )
    if off := switching_off(chosen.inherits):
        notes = [*notes, f"The site runs with {' '.join(off)}, so no mitigation has to be on."]
    elif chosen.features and "pti" not in chosen.expectation:
        # Only a campaign records what production has on.
        faults, notes = (
            a + b for a, b in zip((faults, notes), verify_production(state), strict=True)
        )
    if chosen.name == "production":
        faults = [*faults, *in_test_boot(state, chosen.features)]
    return Expected(chosen.label, not faults, faults, notes)
