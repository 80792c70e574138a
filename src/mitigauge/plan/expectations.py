"""The state that one node must show, given what its normal boot looked like."""

from typing import Any

from mitigauge.node.state.lines import lasting
from mitigauge.plan.draft import FLASH_SIDES
from mitigauge.plan.plan import Side
from mitigauge.settings.configurations import Configuration

Json = dict[str, Any]


def of_normal_boot(reference: Json, name: str = "production") -> Json:
    expectation = {"configuration": name, "like": reference}
    if reference["microcode"] and reference["cpu"]["signature"]:
        expectation["microcode"] = {reference["cpu"]["signature"]: reference["microcode"]}
    return expectation


def of_switched_boot(reference: Json, configuration: Configuration, changed: Json) -> Json:
    """As in production, but for the lines that its switches were found to change."""
    own = {"arguments": list(configuration.own_arguments), "changed": changed}
    return of_normal_boot(reference, configuration.name) | own


def of_node(side: Side, configuration: Configuration, reference: Json | None) -> Json:
    if reference and "changed" in side.expectation:
        wanted = of_switched_boot(reference, configuration, side.expectation["changed"])
        return wanted | {"configuration": side.label}
    expectation = configuration.expectation | {"configuration": side.label}
    if configuration.own_arguments:
        expectation["arguments"] = list(configuration.own_arguments)
    if reference is None or not configuration.features or not is_normal_kind(configuration):
        return expectation
    if configuration.microcode == "new":
        return expectation | {"no_weaker_than": reference}
    if side.name in FLASH_SIDES:
        expectation["bios"] = reference["bios"]
    return expectation | of_normal_boot(reference, side.label)


def is_normal_kind(configuration: Configuration) -> bool:
    """Whether it has the site's own kernel and arguments."""
    return not (configuration.arguments or configuration.image)


def what_an_update_changed(before: Json, after: Json) -> list[str]:
    """The parts of a node's state that differ between two of its normal boots."""

    def parts(state: Json) -> Json:
        lines = {name: lasting(text) for name, text in state["vulnerabilities"].items()}
        keys = ("bios", "microcode", "kernel", "settings")
        return {key: state[key] for key in keys} | {"mitigations": lines}

    return [key for key, value in parts(before).items() if parts(after)[key] != value]
