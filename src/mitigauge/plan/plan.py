"""The plan of a campaign: what campaign.json holds."""

import random
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, GetPydanticSchema

from mitigauge.node.schema import Expectation
from mitigauge.store.findings import Findings

FORMAT = 1
FLASH_SIDES = {"before": "Before the update", "after": "After the update"}


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")


class PlannedConfiguration(_Stored):
    """A configuration under the name that its timings are filed by."""

    name: str
    kernel: str
    label: str
    #: The configuration that is booted: another one for the A/A copy and the sides of a flash.
    boots: str
    description: str
    # pydantic refuses the TypedDict that the nodes use.
    expectation: Annotated[Expectation, GetPydanticSchema(lambda _, schema_of: schema_of(dict))]


class Plan(_Stored):
    format: int = FORMAT
    kind: Literal["mitigauge-campaign"] = "mitigauge-campaign"
    id: str
    mitigauge: str
    created: str
    site: str | None
    site_file: str | None
    protocol: str
    design: Literal["rounds", "flash"]
    baseline: str
    tolerance: float
    seed: int
    rounds: int
    until_decided: bool
    nodes: tuple[str, ...]
    controls: tuple[str, ...]
    locked: tuple[str, ...]
    benchmarks: tuple[str, ...]
    check_files: tuple[str, ...]
    configurations: tuple[PlannedConfiguration, ...]
    order: tuple[tuple[str, ...], ...]
    command: str
    attribute: bool = False
    #: Of an attribution. Until they are in, its configurations and their order are not complete.
    findings: Findings | None = None

    @property
    def needs_discovery(self) -> bool:
        return self.attribute and self.findings is None

    @property
    def labels(self) -> list[str]:
        return [each.label for each in self.configurations]

    def configuration(self, label: str) -> PlannedConfiguration:
        return next(each for each in self.configurations if each.label == label)


def shuffled(labels: list[str], rounds: int, seed: int) -> tuple[tuple[str, ...], ...]:
    dice = random.Random(seed)
    return tuple(tuple(dice.sample(labels, len(labels))) for _ in range(rounds))
