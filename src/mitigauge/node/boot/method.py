"""Defines the interface that every way of setting the next boot has."""

from typing import Iterator, List

from mitigauge.node.boot.boots import Boot, Bundle
from mitigauge.node.finding import Finding


class Method:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle

    def arm(self, boot: Boot) -> None:
        """Make `boot` the next boot, in place of any other."""
        raise NotImplementedError

    def disarm(self) -> None:
        """Make the normal boot the next one."""
        raise NotImplementedError

    def reboot_command(self, armed: bool) -> List[str]:
        return self.bundle.reboot_command

    def check(self, boot: Boot) -> None:
        """Raise what `arm` would raise about this boot's files, and change nothing."""

    def findings(self) -> Iterator[Finding]:
        """Yield what would stop this method on this node, and change nothing."""
        return iter(())
