"""Boots that a node's CPU cannot make, or cannot make truthfully. Known before any reboot."""

from collections.abc import Iterator, Sequence

from mitigauge.node.arguments import name_of
from mitigauge.node.boot import ucode
from mitigauge.node.schema import State
from mitigauge.settings.configurations import Configuration
from mitigauge.settings.mitigations import spellings
from mitigauge.settings.site import Site


def why_unfit(site: Site, wanted: Sequence[Configuration], production: State) -> str | None:
    rules = (_architecture, _amd_cutoff, _automatic_ibrs)
    return next((why for rule in rules for why in rule(site, wanted, production)), None)


def _architecture(site: Site, wanted: Sequence[Configuration], state: State) -> Iterator[str]:
    labels = [each.label for each in wanted if each.flavour or each.microcode != "normal"]
    if labels and state["architecture"] not in (None, "x86_64"):
        yield (
            f"It is {state['architecture']}, and only x86-64 has the switches and the microcode of "
            f"{', '.join(labels)}. Compare a kernel, an argument or a flash with production: "
            "see mitigauge site init --help"
        )


def _amd_cutoff(site: Site, wanted: Sequence[Configuration], state: State) -> Iterator[str]:
    # Without an image, the new revision comes by some way other than Linux's loader.
    loads = site.reboots and site.boot.microcode_image
    if not (loads and any(each.microcode == "new" for each in wanted)):
        return
    running = state["microcode"]
    row = site.microcode_of(state["cpu"]["signature"], running)
    if row and running and state["cpu"]["vendor"] == ucode.AMD:
        old, new = int(running, 16), int(row.new, 16)
        if new > old and not ucode.amd_loads(old, new):
            yield f"{ucode.amd_refusal(old, new)}. {ucode.FLASH_ONLY}"


def _automatic_ibrs(site: Site, wanted: Sequence[Configuration], state: State) -> Iterator[str]:
    """Linux sets EFER's bit for it and never clears it. On AMD, it shows as ibrs_enhanced."""
    if not (site.uses_kexec and state["cpu"]["vendor"] == ucode.AMD):
        return
    names = spellings(["spectre_v2", "mitigations"])
    labels = [each.label for each in wanted if names.intersection(map(name_of, each.arguments))]
    if labels and "ibrs_enhanced" in state["flags"]:
        yield (
            "Its CPU has Automatic IBRS, which stays on across a kexec while the kernel reports it "
            f"off, so {', '.join(labels)} cannot be trusted. Boot through the firmware: "
            "change boot.method or boot.kexec in the site file."
        )
