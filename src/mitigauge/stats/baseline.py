"""Chooses the configuration that the others are compared with."""

from collections.abc import Sequence
from dataclasses import dataclass

from mitigauge.errors import InputError
from mitigauge.stats.boots import Cell
from mitigauge.store.study import DEFAULT_BASELINES

_SHOWN = 20


class UnknownBaseline(InputError):
    pass


@dataclass(frozen=True)
class Baseline:
    #: As the user would type it.
    name: str
    configuration: str
    #: The kernel whose baseline serves every kernel, or None when each has its own.
    kernel: str | None

    def holds(self, cell: Cell) -> bool:
        return cell.configuration == self.configuration and self.kernel in (None, cell.kernel)

    def serves(self, own: Cell, other: Cell) -> bool:
        return self.kernel is not None or own.kernel == other.kernel


def choose_baseline(cells: Sequence[Cell], asked: str | None, planned: str | None) -> Baseline:
    names = sorted({cell.configuration for cell in cells})
    name = asked or planned or _usual(names)
    if name in names:
        return Baseline(name, name, _lone_kernel(cells, name))
    for cell in cells:
        if cell.label == name:
            return Baseline(name, cell.configuration, cell.kernel)
    if name and name == planned:
        # Its jobs failed or are still to come. Nothing else may stand in for it.
        return Baseline(name, name, None)
    if len({cell.kernel for cell in cells}) > 1:
        names += sorted({cell.label for cell in cells if cell.kernel})
    listed = ", ".join(names[:_SHOWN]) + (", ..." if len(names) > _SHOWN else "")
    missing = name or f"{', '.join(DEFAULT_BASELINES[:-1])} or {DEFAULT_BASELINES[-1]}"
    raise UnknownBaseline(
        f"No configuration is called {missing}. The runs have: {listed}. "
        "Name the one to compare the others with."
    )


def _usual(names: list[str]) -> str | None:
    if len(names) == 1:
        return names[0]
    for usual in DEFAULT_BASELINES:
        spellings = [name for name in names if name.casefold() == usual]
        if spellings:
            return usual if usual in spellings else spellings[0]
    return None


def _lone_kernel(cells: Sequence[Cell], name: str) -> str | None:
    """A baseline that is alone on its kernel can only be meant for the other kernels."""
    kernels = {cell.kernel for cell in cells if cell.configuration == name}
    others = {cell.kernel for cell in cells if cell.configuration not in (name, f"{name}_copy")}
    return kernels.pop() if len(kernels) == 1 and not kernels & others else None
