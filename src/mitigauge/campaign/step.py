"""Defines a step: one boot of a campaign, and what is to be measured in it."""

from collections.abc import Collection, Iterable

from pydantic import BaseModel

from mitigauge.campaign.checks import Check
from mitigauge.settings import layout
from mitigauge.settings.layout import Cell, Unit
from mitigauge.store.plan import Plan


class BootStep(BaseModel, frozen=True):
    round: int
    #: Of the configuration.
    label: str
    #: By benchmark. One with nothing to measure is absent.
    units: dict[str, list[Unit]]
    #: What Slurm is asked for, to boot the nodes.
    feature: str | None = None

    @property
    def nodes(self) -> list[str]:
        return layout.nodes_of([unit for units in self.units.values() for unit in units])

    @property
    def cells(self) -> set[Cell]:
        return {(benchmark, unit) for benchmark, units in self.units.items() for unit in units}

    def on(self, nodes: Iterable[str], benchmarks: Iterable[str] | None = None) -> "BootStep":
        """Return the part of this step on some nodes, and if given, of some benchmarks.

        A pair that has lost a node is dropped and not paired anew, since only like pairs compare.
        """
        kept, names = set(nodes), self.units if benchmarks is None else benchmarks
        return self._with({n: list(filter(kept.issuperset, self.units.get(n, ()))) for n in names})

    def without(self, done: Collection[Cell]) -> "BootStep":
        return self._with(
            {
                name: [u for u in units if (name, u) not in done]
                for name, units in self.units.items()
            }
        )

    def _with(self, units: dict[str, list[Unit]]) -> "BootStep":
        return self.model_copy(update={"units": {name: us for name, us in units.items() if us}})


def steps_beside(plan: Plan, step: BootStep) -> list[BootStep]:
    """Return the part of each configuration that takes turns in a step's jobs."""
    parts = (
        step.on(step.nodes, [name for name in step.units if plan.has(each.label, name)]).model_copy(
            update={"label": each.label}
        )
        for each in plan.beside(step.label)
    )
    return [part for part in parts if part.units]


def placed(check: Check, groups: Iterable[list[str]]) -> dict[str, list[Unit]]:
    """Return the units of each of a check's benchmarks."""
    if check.units is not None:
        return {name: check.units.get(name, []) for name in check.variants}
    units: dict[str, list[Unit]] = {name: [] for name in check.variants}
    for group in groups:
        for name in units:
            units[name] += layout.units(group, check.placement_of(name), check.nodes)
    return units


def whole_step(
    plan: Plan, checks: Iterable[Check], groups: list[list[str]], round_: int, label: str
) -> BootStep:
    """Return the step that has all of the plan's benchmarks on all of its nodes."""
    units = {name: each for check in checks for name, each in placed(check, groups).items()}
    wanted = {name: each for name, each in units.items() if name in plan.benchmarks}
    return BootStep(round=round_, label=label, units=wanted)
