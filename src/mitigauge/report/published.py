"""Reads the paper's own figures from config/published.toml."""

import functools
import tomllib

from pydantic import BaseModel, ConfigDict

from mitigauge.paths import DATA


class PaperFigure(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    number: int
    title: str
    benchmarks: tuple[str, ...]


class Paper(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    source: str
    hardware: str
    rows: dict[str, str]
    figures: tuple[PaperFigure, ...]
    slowdowns: dict[str, dict[str, dict[str, float]]]

    @property
    def benchmarks(self) -> list[str]:
        return [name for figure in self.figures for name in figure.benchmarks]

    def slowdown(self, configuration: str, benchmark: str, flavour: str) -> float | None:
        """Return a published slowdown, if any. A flavour that the paper lacked gets mainline's."""
        known = self.slowdowns.get(configuration, {}).get(benchmark, {})
        return known.get(flavour, known.get("any", known.get("mainline")))


@functools.cache
def paper() -> Paper:
    return Paper(**tomllib.loads((DATA / "config/published.toml").read_text(encoding="utf-8")))
