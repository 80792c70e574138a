"""Reads the protocols, which say how large each benchmark is and how often it runs."""

import ast
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from mitigauge.errors import InputError
from mitigauge.paths import DATA
from mitigauge.settings.schema import Site
from mitigauge.settings.tables import TomlTable, choices, read_table, read_toml
from mitigauge.settings.values import Count

COUNTS = ("runs", "warmups", "estimate_seconds")


class Protocol(TomlTable):
    description: str
    runs: Count
    warmups: int
    #: How long configurations that take turns go on with one benchmark, once they have ten trials.
    turn_seconds: int


@dataclass(frozen=True)
class Size:
    sizes: dict[str, Any]
    runs: int
    warmups: int
    #: An allowance for one run when planning. It is never reported as a timing.
    estimate_seconds: float

    @property
    def variables(self) -> dict[str, Any]:
        return self.sizes | {"runs": self.runs, "warmups": self.warmups}

    def but(self, **variables: Any) -> "Size":
        """Return a copy with these values. Names that it does not have are ignored."""
        values = {name: variables.get(name, value) for name, value in self.variables.items()}
        return replace(self, runs=values.pop("runs"), warmups=values.pop("warmups"), sizes=values)


@cache
def protocols() -> dict[str, Protocol]:
    path = DATA / "config" / "protocols.toml"
    return {name: read_table(Protocol, table, path) for name, table in read_toml(path).items()}


def protocol(name: str) -> Protocol:
    if name not in protocols():
        raise InputError(f"There is no protocol {name!r}. {choices(name, protocols())}")
    return protocols()[name]


@cache
def size_tables() -> dict[str, dict[str, Any]]:
    """Return each shipped check's `protocols`, from its source, since importing ReFrame is slow."""
    return {
        path.stem: ast.literal_eval(node.value)
        for path in sorted((DATA / "checks").glob("*.py"))
        for check in ast.parse(path.read_bytes()).body
        if isinstance(check, ast.ClassDef)
        for node in check.body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "protocols"
    }


def size(site: Site, name: str, check: str, benchmark: str = "", is_own: bool = False) -> Size:
    """Return a benchmark's sizes and numbers of runs under the protocol `name`.

    Each of these overrides the ones before: the protocol, the check's table, the check's table for
    the benchmark, and the site file.

    A check of the site's own takes nothing from a shipped application of its name.
    """
    defaults = protocol(name)
    values: dict[str, Any] = {"runs": defaults.runs, "warmups": defaults.warmups}
    application = site.application.get(check)
    tables: dict[str, Any] = (
        site.applications[check].sizes
        if check in site.applications and not is_own
        else size_tables().get(check, {})
    )
    if is_own or not (check in site.applications or check in size_tables()):
        values |= site.reframe.of(check).model_dump(include=set(COUNTS), exclude_none=True)
    for table in (tables.get(name, {}), site.sizes.get(check, {})):
        values |= {key: value for key, value in table.items() if not isinstance(value, dict)}
        if isinstance(table.get(benchmark), dict):
            values |= table[benchmark]
    if application and application.runs and "runs" not in site.sizes.get(check, {}):
        values["runs"] = application.runs
    return Size(
        sizes={key: value for key, value in values.items() if key not in COUNTS},
        runs=values["runs"],
        warmups=values["warmups"],
        estimate_seconds=values.get("estimate_seconds", 5),
    )
