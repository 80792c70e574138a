"""Makes a plan from what the user asked for, refusing what is unsafe or cannot be verified."""

import secrets
import shlex
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from mitigauge import __version__
from mitigauge.attribution.nodes import require_boots
from mitigauge.errors import InputError
from mitigauge.node.job.worker import node_name
from mitigauge.plan.plan import Plan, Side, shuffled
from mitigauge.settings.configurations import Configuration, default_names, resolve, switched
from mitigauge.settings.mitigations import ALL_OFF, switched_boots
from mitigauge.settings.protocols import protocol
from mitigauge.settings.site import Site, site_path
from mitigauge.settings.tables import choices
from mitigauge.settings.values import expand_nodes, fold_nodes

DEFAULT_ROUNDS = 5
FLASH_SIDES = {"before": "Before the update", "after": "After the update"}


@dataclass(frozen=True)
class Wishes:
    site: str | None = None
    protocol: str | None = None
    benchmarks: tuple[str, ...] = ()
    configurations: tuple[str, ...] = ()
    check_files: tuple[str, ...] = ()
    rounds: int | None = None
    seed: int | None = None
    baseline: str | None = None
    tolerance: float = 0.02
    copy_baseline: bool = False
    until_decided: bool = False
    flash: bool = False
    controls: str | None = None
    #: False keeps the order of Table 1, for the single round of the bare reframe command.
    shuffle: bool = True
    attribute: bool = False


def site_nodes(site: Site) -> list[str]:
    return expand_nodes(site.slurm.nodes) if site.slurm.nodes else [node_name()]


def draft(site: Site, wishes: Wishes, benchmarks: list[str]) -> Plan:
    if wishes.attribute:
        sides, baseline = _attribution_sides(site, wishes), ALL_OFF
    else:
        sides = _flash_sides(site, wishes) if wishes.flash else _sides(site, wishes)
        baseline = _baseline(sides, wishes.baseline)
    if wishes.copy_baseline:
        sides += [_copy(side) for side in sides if baseline in (side.name, side.label)]
    one_boot = [side.label for side in sides] == ["as_booted"]
    rounds = wishes.rounds or (1 if one_boot else DEFAULT_ROUNDS)
    seed = secrets.randbelow(10**6) if wishes.seed is None else wishes.seed
    labels = [side.label for side in sides]
    shuffle = wishes.shuffle and not wishes.flash
    protocol(name := wishes.protocol or site.protocol)
    return Plan(
        id=secrets.token_hex(4),
        mitigauge=__version__,
        created=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        site=site.name or None,
        site_file=_site_file(wishes.site),
        protocol=name,
        design="flash" if wishes.flash else "rounds",
        baseline=baseline,
        tolerance=wishes.tolerance,
        seed=seed,
        rounds=rounds,
        until_decided=wishes.until_decided,
        nodes=tuple(site_nodes(site)),
        controls=_controls(site, wishes),
        locked=site.boot.locked,
        benchmarks=tuple(benchmarks),
        check_files=wishes.check_files,
        configurations=tuple(sides),
        order=shuffled(labels, rounds, seed) if shuffle else (tuple(labels),) * rounds,
        command=_command(wishes, name, rounds, seed),
        attribute=wishes.attribute,
    )


def booted(site: Site, side: Side) -> Configuration:
    if site.boot.attribute and side.boots in switched_boots():
        return switched(side.boots)
    return resolve(site, [f"{side.kernel}/{side.boots}" if side.kernel else side.boots])[0]


def refuse_unsafe(site: Site, plan: Plan) -> None:
    weakened = [side.label for side in plan.configurations if booted(site, side).weakened]
    if weakened and not (site.is_local or site.slurm.reservation or site.slurm.dedicated):
        raise InputError(
            f"Site {site.name} would boot {', '.join(weakened)} with mitigations off on nodes "
            "that other users can reach.\n  Set slurm.reservation in the site file, or "
            "slurm.dedicated = true if nobody else uses these nodes."
        )
    if site.reboots and site.boot.method == "kexec":
        is_new = {side.label: booted(site, side).microcode == "new" for side in plan.configurations}
        for first, then in pairwise(label for labels in plan.order for label in labels):
            if is_new[first] and not is_new[then]:
                raise InputError(
                    f"{then} would follow {first}, and kexec cannot lower the microcode.\n  "
                    'Set boot.method to "grub" or "command" in the site file.'
                )


def _site_file(name: str | None) -> str | None:
    return name if name in (None, "lab") else str(site_path(str(name)))


def _sides(site: Site, wishes: Wishes) -> list[Side]:
    names = wishes.configurations or default_names(site)
    if not wishes.site and set(names) != {"as_booted"}:
        resolve(None, names)
        raise InputError(
            "With no site, this machine is measured as it is, as as_booted. To boot "
            f"{', '.join(names)}, name a site: your own (mitigauge site init), or the lab "
            "(mitigauge lab up, then --site lab)."
        )
    found = resolve(site, names)
    if len(found) > 1 and (still := [c.label for c in found if not c.features]):
        raise InputError(
            f"{still[0]} does not reboot, so it cannot share a campaign. Run it alone."
        )
    return _as_sides(found)


def _attribution_sides(site: Site, wishes: Wishes) -> list[Side]:
    if wishes.configurations or wishes.baseline or wishes.flash:
        raise InputError(
            "--attribute chooses its own configurations and baseline. Leave out --configuration, "
            "--baseline and --flash."
        )
    if wishes.until_decided:
        raise InputError(
            "--until-decided waits for verdicts, which may be in long before the shares are known. "
            "With --attribute, limit the time by --boots or --deadline."
        )
    require_boots(site, wishes.site)
    return _as_sides([*resolve(site, ["production"]), switched(ALL_OFF)])


def _as_sides(found: list[Configuration]) -> list[Side]:
    return [
        Side(
            name=c.name,
            kernel=c.kernel,
            label=c.label,
            boots=c.name,
            description=c.description,
            expectation=c.expectation,
        )
        for c in found
    ]


def _flash_sides(site: Site, wishes: Wishes) -> list[Side]:
    if wishes.configurations or wishes.copy_baseline or wishes.until_decided:
        raise InputError(
            "--flash measures the normal boot, one side at a time. Leave out --configuration, "
            "--aa and --until-decided."
        )
    return [
        Side(
            name=name,
            kernel="",
            label=name,
            boots="production",
            description=description,
            expectation={"configuration": name},
        )
        for name, description in FLASH_SIDES.items()
    ]


def _baseline(sides: list[Side], wanted: str | None) -> str:
    names = list(dict.fromkeys(name for side in sides for name in (side.name, side.label)))
    if wanted and wanted not in names:
        raise InputError(f"--baseline {wanted} is not being measured. {choices(wanted, names)}")
    return wanted or next((n for n in ("baseline", "production") if n in names), names[0])


def _copy(side: Side) -> Side:
    names = {"name": f"{side.name}_copy", "label": f"{side.label}_copy"}
    return side.model_copy(update=names | {"description": f"{side.label} again: the noise floor"})


def _controls(site: Site, wishes: Wishes) -> tuple[str, ...]:
    if not wishes.controls:
        return ()
    if not wishes.flash:
        raise InputError("--control names nodes that stay unflashed, so it needs --flash before.")
    try:
        controls = expand_nodes(wishes.controls)
    except ValueError as error:
        raise InputError(f"--control: {error}") from None
    if not set(controls) < set(nodes := site_nodes(site)):
        raise InputError(
            f"--control {wishes.controls} must be some, but not all, of {fold_nodes(nodes)}."
        )
    return tuple(controls)


def _command(wishes: Wishes, protocol_name: str, rounds: int, seed: int) -> str:
    options: list[tuple[str, object]] = [
        ("--site", wishes.site),
        ("--protocol", protocol_name),
        *(("--check", path) for path in wishes.check_files),
        *(("--benchmark", word) for word in wishes.benchmarks),
        *(("--configuration", name) for name in wishes.configurations),
        ("--baseline", wishes.baseline),
        ("--tolerance", None if wishes.tolerance == 0.02 else f"{wishes.tolerance * 100:g}"),
        ("--flash", "before" if wishes.flash else None),
        ("--control", wishes.controls),
        ("--boots", rounds),
        ("--seed", seed),
    ]
    words = [word for flag, value in options if value is not None for word in (flag, str(value))]
    words += ["--aa"] * wishes.copy_baseline + ["--until-decided"] * wishes.until_decided
    words += ["--attribute"] * wishes.attribute
    return shlex.join(["mitigauge", "run", *words])
