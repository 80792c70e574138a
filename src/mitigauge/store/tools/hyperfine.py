"""hyperfine --export-json. Its times are seconds, whatever --time-unit says."""

from collections import Counter
from typing import Literal, Self

from pydantic import AliasChoices, BaseModel, Field, model_validator

from mitigauge.store.tools.runs import Found, timed

_TOO_SHORT = "hyperfine subtracts a shell's start-up: measure again with -N, or a longer command."


class _Time(BaseModel):
    value: float
    unit: Literal["second"]


class _Measurement(BaseModel):
    time_wall_clock: _Time
    exit_code: int | None = None


class _Parameter(BaseModel):
    value: str


class _Command(BaseModel):
    #: From hyperfine 2 on, --command-name is in `name`. Before, it replaced `command`.
    command: str = Field(validation_alias=AliasChoices("name", "command"))
    parameters: dict[str, str | _Parameter] = {}
    #: hyperfine 1. An exit code is null for a run that a signal ended.
    times: list[float] = []
    exit_codes: list[int | None] = []
    #: hyperfine 2.
    measurements: list[_Measurement] = []

    @model_validator(mode="after")
    def _as_times(self) -> Self:
        if not self.model_fields_set & {"times", "measurements"}:
            raise ValueError("it has neither times nor measurements")
        self.times += [each.time_wall_clock.value for each in self.measurements]
        self.exit_codes += [each.exit_code for each in self.measurements]
        return self


class _File(BaseModel):
    results: list[_Command]


def read(document: object) -> Found:
    commands, found = _File.model_validate(document).results, Found()
    names = Counter(each.command for each in commands)
    for each in commands:
        # With --command-name, all the values of a parameter can have one name.
        values = (
            f"{key}={value if isinstance(value, str) else value.value}"
            for key, value in sorted(each.parameters.items())
        )
        name = " ".join([each.command, *(values if names[each.command] > 1 else ())])
        codes = each.exit_codes or [0] * len(each.times)
        if len(codes) != len(each.times):
            raise ValueError(f"{name} has not one exit code for each time. Export it again.")
        good = [time for time, code in zip(each.times, codes, strict=True) if code == 0]
        found.runs += (timed(name, time, _TOO_SHORT) for time in good)
        if failed := len(codes) - len(good):
            found.lost.append(f"{failed:,} of {len(codes):,} runs of {name} failed")
    return found
