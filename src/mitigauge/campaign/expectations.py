"""Works out the state that a node must show, from what its production boot looked like."""

from mitigauge.node.schema import Changed, Expectation, State
from mitigauge.node.state.lines import lasting
from mitigauge.settings.configurations import Configuration
from mitigauge.settings.expected import of_boot, of_production
from mitigauge.store.plan import FLASH_SIDES, PlannedConfiguration


def of_switched_boot(production: State, boot: Configuration, changed: Changed) -> Expectation:
    """Expect production's state, but for the lines that the boot's switches were seen to change."""
    own: Expectation = {"arguments": list(boot.own_arguments), "changed": changed}
    return of_production(production, boot.name) | own


def of_node(
    planned: PlannedConfiguration, boot: Configuration, production: State | None
) -> Expectation:
    if production and "changed" in planned.expectation:
        wanted = of_switched_boot(production, boot, planned.expectation["changed"])
        return wanted | {"configuration": planned.label}
    expectation = of_boot(boot) | {"configuration": planned.label}
    if production is None or not boot.features or not is_like_production(boot):
        return expectation
    if boot.microcode == "new":
        return expectation | {"no_weaker_than": production}
    if planned.name in FLASH_SIDES:
        expectation["bios"] = production["bios"]
    return expectation | of_production(production, planned.label)


def is_like_production(boot: Configuration) -> bool:
    """Say whether a boot has the site's own kernel and arguments."""
    return not (boot.arguments or boot.image)


def what_an_update_changed(before: State, after: State) -> list[str]:
    """Name the parts of a node's state that differ between two of its production boots."""

    # The first release did not record these.
    unknown = () if before["settings"].get("idle_driver") else ("idle_driver", "c_states")

    def parts(state: State) -> dict[str, object]:
        lines = {name: lasting(text) for name, text in state["vulnerabilities"].items()}
        settings = {key: value for key, value in state["settings"].items() if key not in unknown}
        named = {key: state.get(key) for key in ("bios", "microcode", "kernel")}
        return named | {"settings": settings, "mitigations": lines}

    return [key for key, value in parts(before).items() if parts(after)[key] != value]
