"""The table [reframe]: a site's own ReFrame settings, and options for its checks."""

from fnmatch import fnmatchcase
from typing import Any, Literal

from pydantic import NonNegativeInt

from mitigauge.settings.tables import Table
from mitigauge.settings.values import Count, FullPath, Word


class CheckOptions(Table):
    runs: Count | None = None
    warmups: NonNegativeInt | None = None
    fresh_start: bool = False
    take_turns: bool = False
    build_on_login: bool = False
    #: By performance variable, or a pattern for several.
    better: dict[str, Literal["higher", "lower", "ignore"]] = {}

    def better_of(self, variable: str) -> str | None:
        matching = (value for key, value in self.better.items() if fnmatchcase(variable, key))
        return self.better.get(variable) or next(matching, None)


class Reframe(Table):
    settings: FullPath | None = None
    system: Word | None = None
    tags: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    #: By the name of the check's class, or a pattern for several.
    check: dict[str, CheckOptions] = {}

    def of(self, check: str) -> CheckOptions:
        """Where several tables match, a later one wins."""
        values: dict[str, Any] = {}
        for table in (table for key, table in self.check.items() if fnmatchcase(check, key)):
            better = values.get("better", {}) | table.better
            values |= table.model_dump(exclude_unset=True) | {"better": better}
        return CheckOptions(**values)
