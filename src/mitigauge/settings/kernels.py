"""Kernel flavours: how each switches its mitigations."""

from functools import cache

from mitigauge.paths import DATA
from mitigauge.settings.mitigations import others_off
from mitigauge.settings.tables import Table, read_table, read_toml
from mitigauge.settings.values import Word


class Switch(Table):
    on: tuple[Word, ...]
    off: tuple[Word, ...]


class Flavour(Table):
    description: str
    pti: Switch
    retpoline: Switch
    needs_builds: bool = False

    def arguments(self, pti: bool, retpoline: bool) -> tuple[str, ...]:
        return (
            *(self.pti.on if pti else self.pti.off),
            *(self.retpoline.on if retpoline else self.retpoline.off),
            *others_off(),
        )


@cache
def flavours() -> dict[str, Flavour]:
    return {
        path.parent.name: read_table(Flavour, read_toml(path), path)
        for path in sorted((DATA / "kernels").glob("*/kernel.toml"))
    }
