"""hyperfine --export-json. Its times are seconds, whatever --time-unit says."""

from collections import Counter

from pydantic import BaseModel

from mitigauge.store.tools.runs import Found, timed

_TOO_SHORT = "hyperfine subtracts a shell's start-up: measure again with -N, or a longer command."


class _Command(BaseModel):
    command: str
    times: list[float]
    #: Null for a run that a signal ended.
    exit_codes: list[int | None] = []
    parameters: dict[str, str] = {}


class _File(BaseModel):
    results: list[_Command]


def read(document: object) -> Found:
    commands, found = _File.model_validate(document).results, Found()
    names = Counter(each.command for each in commands)
    for each in commands:
        # With --command-name, all the values of a parameter can have one name.
        values = (f"{key}={value}" for key, value in sorted(each.parameters.items()))
        name = " ".join([each.command, *(values if names[each.command] > 1 else ())])
        codes = each.exit_codes or [0] * len(each.times)
        if len(codes) != len(each.times):
            raise ValueError(f"{name} has not one exit code for each time. Export it again.")
        good = [time for time, code in zip(each.times, codes, strict=True) if code == 0]
        found.runs += (timed(name, time, _TOO_SHORT) for time in good)
        if failed := len(codes) - len(good):
            found.lost.append(f"{failed:,} of {len(codes):,} runs of {name} failed")
    return found
