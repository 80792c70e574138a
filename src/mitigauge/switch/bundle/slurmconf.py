"""The lines that a site adds to slurm.conf and helpers.conf."""

from pathlib import PurePosixPath

from mitigauge.errors import InputError
from mitigauge.node.boot import programs
from mitigauge.settings.site import Site
from mitigauge.switch.bundle.files import features

SLURM_CONFIG = "Add the lines of `mitigauge site slurm-config`, and restart slurmctld and slurmd."
_LONGEST_RESUME_TIMEOUT = 65533
_LONGEST_LINE = 1000  # helpers.conf(5) allows 1024


def slurm_conf(site: Site) -> str:
    guard = [
        "# Keeps other users' jobs off a test boot. Slurm runs it on every node, so install",
        "# the bundle everywhere first. It then runs your own Prolog, if boot.prolog names it.",
        f"Prolog={_program(site, 'guard')}",
        "# Start no job until every one of its nodes has passed. Add to any flags that you have.",
        "PrologFlags=Alloc,DeferBatch",
        "# A refused job is requeued and held, unless SchedulerParameters has",
        "# nohold_on_prolog_fail.",
    ]
    if site.boot.method == "manual":
        return _text(guard)
    return _text(
        [
            "# Lets a job's constraint choose the boot. Keep the mg_ features out of Features=.",
            "NodeFeaturesPlugins=node_features/helpers",
            "# Boots what a job asked for; any other reboot gives production. Name your own",
            "# RebootProgram in boot.reboot_command.",
            f"RebootProgram={_program(site, 'reboot')}",
            "# limits.boot_minutes. Keep your own value if it is larger.",
            f"ResumeTimeout={boot_seconds(site)}",
            "# On the controller: reboots the nodes that a reservation leaves in a test boot.",
            "# It then runs your own ResvEpilog, if boot.resv_epilog names it.",
            f"ResvEpilog={_program(site, 'expire')}",
            *guard,
        ]
    )


def helpers_conf(site: Site) -> str:
    if site.boot.method == "manual":
        return _text(['# Not needed: with boot.method = "manual", Slurm never changes the boot.'])
    names = features(site)
    exclusive = ",".join(names)
    if len(exclusive) > _LONGEST_LINE:
        exclusive = ",\\\n".join(names)
    return _text(
        [
            "# One feature a line, as Slurm 22.05 requires.",
            *(f"Feature={name} Helper={_program(site, 'helper')}" for name in names),
            f"MutuallyExclusive={exclusive}",
            "# Without this line, any user could reboot a node with its mitigations off.",
            f"AllowUserBoot={','.join(site.boot.users or ['root'])}",
            f"BootTime={boot_seconds(site)}",
            f"ExecTime={3 * programs.SECONDS}",
        ]
    )


def boot_seconds(site: Site) -> int:
    return min(round(site.limits.boot_minutes * 60), _LONGEST_RESUME_TIMEOUT)


def _program(site: Site, name: str) -> str:
    path = str(PurePosixPath(site.boot.directory, name))
    # Slurm 22.05 hands RebootProgram to a shell, and reads Prolog as a glob.
    if not path.startswith("/") or not all(c.isalnum() or c in "/._-+@" for c in path):
        raise InputError(
            f"site {site.name}: boot.directory is {str(site.boot.directory)!r}, which Slurm "
            "cannot run programs from. Use an absolute path of letters, digits and ._-+@"
        )
    return path


def _text(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
