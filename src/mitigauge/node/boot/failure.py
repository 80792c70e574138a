"""Why a boot was refused, told where an administrator will find it."""

import sys

from mitigauge.errors import MitigaugeError


class BootError(Exception):
    """Its text says what was found and what to do."""


def complain(program: str, error: Exception) -> None:
    # Slurm throws a helper's output away, so the system log gets a copy.
    import syslog

    expected = isinstance(error, (BootError, MitigaugeError, OSError))
    text = "mitigauge {}: {}".format(program, error if expected else repr(error))
    sys.stderr.write(text + "\n")
    syslog.syslog(syslog.LOG_DAEMON | syslog.LOG_ERR, ascii(text)[1:-1])
