"""ReFrame's configuration: one partition for each configuration of the site in MITIGAUGE_SITE."""

import os
import sys


def __getattr__(name: str) -> object:
    """Make the settings when ReFrame asks. It imports this file outside the user's folder."""
    if name != "site_configuration":
        raise AttributeError(name)
    from mitigauge.harness.system import configuration

    site_configuration = configuration()
    # ReFrame does not know NO_COLOR, and would colour a log file too.
    site_configuration["general"][0]["colorize"] = (
        sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )
    return site_configuration
