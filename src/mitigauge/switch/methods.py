"""Chooses the Switch for a site's boot.method. A new method is added here."""

from mitigauge.settings.site import Site
from mitigauge.switch.bundle.method import Bundle
from mitigauge.switch.interface import Switch
from mitigauge.switch.manual import Manual
from mitigauge.switch.remote.method import Remote

_SWITCHES: dict[str, type[Switch]] = {
    "grub": Bundle,
    "kexec": Bundle,
    "command": Bundle,
    "remote": Remote,
    "manual": Manual,
}


def switch_of(site: Site) -> Switch:
    return _SWITCHES[site.boot.method if site.reboots else "manual"](site)
