"""Chooses the adaptor that a site names."""

from collections.abc import Mapping

from mitigauge.node.schema import State
from mitigauge.settings.site import Site
from mitigauge.switch.remote.adaptor import Adaptor
from mitigauge.switch.remote.command import Command
from mitigauge.switch.remote.ssh import Ssh
from mitigauge.switch.remote.warewulf.adaptor import Warewulf

_SHIPPED: dict[str, type[Adaptor]] = {"ssh": Ssh, "warewulf": Warewulf}


def adaptor_of(site: Site, production: Mapping[str, State]) -> Adaptor:
    return (_SHIPPED[site.boot.adaptor] if site.boot.adaptor else Command)(site, production)
