"""Chooses the adaptor that a site names."""

from collections.abc import Mapping

from mitigauge.boot.remote.adaptor import Adaptor
from mitigauge.boot.remote.command import Command
from mitigauge.boot.remote.ssh import Ssh
from mitigauge.boot.remote.warewulf.adaptor import Warewulf
from mitigauge.node.schema import State
from mitigauge.settings.site import Site

_SHIPPED: dict[str, type[Adaptor]] = {"ssh": Ssh, "warewulf": Warewulf}


def adaptor_of(site: Site, production: Mapping[str, State]) -> Adaptor:
    return (_SHIPPED[site.boot.adaptor] if site.boot.adaptor else Command)(site, production)
