"""Which boot is running. Imports nothing: Slurm may ask once for every feature."""

NORMAL = "mg_normal"
#: A label that this bundle does not know: never the normal boot, and never to be asked for.
UNKNOWN = "mg_unknown"
PREFIX = "mitigauge="
#: Holds the process id of this boot's last resort, and is locked while that runs.
LAST_RESORT = "/run/mitigauge.last-resort"


def command_line() -> str:
    with open("/proc/cmdline", "rb") as file:
        return file.read().decode("utf-8", "surrogateescape").strip()


def running() -> str:
    """Return the running boot's label as written, or NORMAL where it has none."""
    labels = [word for word in command_line().split() if word.startswith(PREFIX)]
    if not labels:
        return NORMAL
    label = labels[-1][len(PREFIX) :]
    return UNKNOWN if label == NORMAL else label
