"""The checks that there are, found by importing their files."""

import inspect
from collections.abc import Sequence
from pathlib import Path

from reframe.utility import import_module_from_file

from mitigauge.errors import InputError
from mitigauge.paths import DATA
from mitigauge.plan.checks import Check
from mitigauge.settings.site import Site
from mitigauge.settings.tables import choices

_PAPER_ORDER = ("netcat", "netcat_ubf", "dd_local", "dd_lustre", "blur", "mnist")


def catalogue(site: Site, files: Sequence[str] = ()) -> list[Check]:
    """The shipped checks, the site's applications, and the checks in `files`."""
    checks = [c for file in sorted((DATA / "checks").glob("*.py")) for c in _checks_in(site, file)]
    for file in map(Path, files):
        if not (more := _checks_in(site, file)):
            raise InputError(f"{file} has no check that mixes in mitigauge.harness.Measured.")
        if taken := {check.name for check in more} & {check.name for check in checks}:
            raise InputError(f"{file}: there is already a check named {min(taken)}. Rename it.")
        checks += more
    for check in checks:
        _check_sizes(site, check)
    return sorted(checks, key=lambda check: (*_PAPER_ORDER, check.name).index(check.name))


def _check_sizes(site: Site, check: Check) -> None:
    for name, value in site.sizes.get(check.name, {}).items():
        if isinstance(value, dict) and name not in check.variants:
            raise InputError(
                f"Site {site.name}: [sizes.{check.name}.{name}] names no benchmark. "
                f"{choices(name, check.variants)}"
            )


def _checks_in(site: Site, file: Path) -> list[Check]:
    try:
        module = import_module_from_file(str(file.resolve()), load_parents=True)
    except Exception as error:  # Anything can happen in a file of the user's.
        raise InputError(f"{file} cannot be loaded: {error!r}. Fix it or move it away.") from None
    return [
        check
        for _, kind in inspect.getmembers(module, inspect.isclass)
        if kind.__module__ == module.__name__ and hasattr(kind, "offered")
        for check in kind.offered(site)
    ]
