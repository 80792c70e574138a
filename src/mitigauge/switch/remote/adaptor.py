"""The interface that every way of setting a boot from the login node has."""

from collections.abc import Mapping, Sequence

from mitigauge.node.boot.boots import Boot
from mitigauge.node.finding import Finding
from mitigauge.node.schema import State
from mitigauge.settings.site import Site

#: Why it failed, for each node on which it did.
Failures = dict[str, str]


class Adaptor:
    """Every call ends within minutes, and may be repeated or follow one that was killed."""

    #: Whether `reboot` works. If not, Slurm's RebootProgram is needed.
    can_reboot = True
    #: Whether a RebootProgram would miss the boot that `arm` has set, as it does with kexec.
    must_reboot = False
    #: Whether a boot that `arm` has set happens only once, even if it is never withdrawn.
    lasts_one_boot = False

    def __init__(self, site: Site, production: Mapping[str, State]):
        """`production` is each node's state in its production boot. `withdraw` needs none."""
        self.site, self.production = site, production

    def arm(self, boot: Boot, nodes: Sequence[str]) -> Failures:
        """Makes `boot` the nodes' next boot, in place of any other."""
        raise NotImplementedError

    def withdraw(self, nodes: Sequence[str]) -> Failures:
        """Makes production the next boot, and undoes all that `arm` did."""
        raise NotImplementedError

    def reboot(self, boot: Boot, nodes: Sequence[str]) -> Failures:
        """Starts the reboot, and does not wait for it. Into production it uses the firmware."""
        raise NotImplementedError

    def findings(self, boots: Sequence[Boot], nodes: Sequence[str]) -> dict[str, list[Finding]]:
        """For each node, what would stop these boots. Changes nothing."""
        raise NotImplementedError
