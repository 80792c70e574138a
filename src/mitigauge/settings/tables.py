"""Reads TOML into frozen models, and explains each fault with its line and key."""

import copy
import difflib
import re
import tomllib
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from mitigauge.errors import InputError
from mitigauge.text import decode

MAX_BYTES = 4 << 20
_FAULTS_SHOWN = 50

KeyPath = tuple[str | int, ...]


class TomlTable(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


T = TypeVar("T", bound=BaseModel)


class Fault(NamedTuple):
    place: KeyPath
    text: str


def choices(word: str, allowed: Iterable[str]) -> str:
    """Return the hint for a word that is not one of those allowed."""
    allowed = list(allowed)
    nearest = difflib.get_close_matches(word.lower(), allowed, n=1)
    hint = f"Did you mean {nearest[0]}? " if nearest else ""
    return f"{hint}Allowed: {', '.join(allowed)}."


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB. Is it the right file?")
    return re.sub(r"\r\n?", "\n", decode(data))


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        # Escaped, so that a curly quote or a no-break space shows.
        line = f"\n  {text.split(chr(10))[int(number[1]) - 1][:200]!a}" if number else ""
        raise InputError(
            f"{path}: {error}.{line}\n  It must be TOML: each key once, plain spaces, and text in "
            'straight quotes, as in partition = "normal".'
        ) from None
    except (ValueError, RecursionError):
        raise InputError(
            f"{path} has a number with thousands of digits, or lists nested hundreds deep. "
            "Is it the right file?"
        ) from None


def read_table(model: type[T], values: dict[str, Any], path: Path) -> T:
    table, faults = salvage(model, values)
    if faults or table is None:
        raise refusal(path, faults)
    return table


def salvage(model: type[T], values: dict[str, Any]) -> tuple[T | None, list[Fault]]:
    """Return a table without its faulty keys, and the faults. Checks across keys can then run."""
    values, faults = copy.deepcopy(values), list[Fault]()
    for attempt in range(4):
        try:
            return model.model_validate(values), faults
        except ValidationError as error:
            found = [_fault(model, dict(item)) for item in error.errors()]
        if attempt == 0:
            faults = found
        for fault in reversed(found):
            _drop(values, fault.place)
    return None, faults


def refusal(path: Path, faults: list[Fault]) -> InputError:
    places = _places(read_text(path).split("\n"))
    located = sorted(
        (_line(places, fault.place), _dotted(fault.place), fault.text) for fault in faults
    )
    listed = "".join(
        f"\n  {f'line {line}, ' if line else ''}{key}: {text}"
        for line, key, text in located[:_FAULTS_SHOWN]
    )
    if located[_FAULTS_SHOWN:]:
        listed += f"\n  and {len(located) - _FAULTS_SHOWN:,} more."
    noun = "fault" if len(faults) == 1 else "faults"
    return InputError(f"{path} has {len(faults)} {noun}:{listed}")


_WANTED = {
    "tuple_type": 'a list, as in ["a", "b"]',
    "model_type": "a table",
    "dict_type": "a table",
    "string_type": "text in quotes",
}


def _fault(model: type[BaseModel], error: dict[str, Any]) -> Fault:
    place = tuple(part for part in error["loc"] if part != "[key]")
    kind, found = error["type"], error["input"]
    if kind == "extra_forbidden":
        return Fault(place, f"unknown key. {choices(str(place[-1]), _keys(model, place[:-1]))}")
    if kind == "missing":
        return Fault(place, "this key is missing. Add it.")
    if kind == "literal_error":
        allowed = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        return Fault(place, f"{found!r} is not allowed. {choices(str(found), allowed)}")
    if kind == "value_error":
        return Fault(place, str(error["ctx"]["error"]))
    wanted = _WANTED.get(kind) or error["msg"].removeprefix("Input should be ")
    return Fault(place, f"found {found!r}, expected {wanted}.")


def _keys(model: type[BaseModel], place: KeyPath) -> list[str]:
    """Return the keys allowed in the table at a place, which may include names and indexes."""
    kind: Any = model
    for part in place:
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            kind = kind.model_fields[str(part)].annotation
        else:
            kind = [inner for inner in typing.get_args(kind) if inner is not Ellipsis][-1]
    return list(kind.model_fields)


def _drop(values: Any, place: KeyPath) -> None:
    """Remove the key at a place. If that key is missing, remove the table that lacks it."""
    try:
        parent = values
        for part in place[:-1]:
            parent = parent[part]
        del parent[place[-1]]
    except (KeyError, IndexError, TypeError):
        if len(place) > 1:
            _drop(values, place[:-1])


def _dotted(place: KeyPath) -> str:
    return "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in place).lstrip(".")


def _line(places: dict[KeyPath, int], place: KeyPath) -> int:
    """Return the line of a place, or else of the nearest table around it, or else 0."""
    return next((places[place[:n]] for n in range(len(place), 0, -1) if place[:n] in places), 0)


def _places(lines: list[str]) -> dict[KeyPath, int]:
    """Return the first line of each table and key."""
    places, table, seen = dict[KeyPath, int](), list[str | int](), dict[str, int]()
    for number, line in enumerate(lines, 1):
        here = None
        if header := re.match(r"\s*(\[\[?)([^\]]+)\]", line):
            here = table = list(_parts(header[2]))
            if header[1] == "[[":
                seen[header[2]] = seen.get(header[2], -1) + 1
                table.append(seen[header[2]])
        elif key := re.match(r"\s*([^#=]+?)\s*=", line):
            here = [*table, *_parts(key[1])]
        if here:
            places.setdefault(tuple(here), number)
    return places


def _parts(key: str) -> list[str]:
    return [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|([^.\s"]+)', key)]
