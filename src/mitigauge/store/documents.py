"""Parses a campaign's JSON files into typed values, and reads its records.

Each reader raises ValueError, with the reason why the file cannot be used.
"""

import functools
import json
import os
import re
import typing
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, TypedDict, TypeVar, cast

from pydantic_core import ValidationError, from_json

from mitigauge.node.private import withhold
from mitigauge.node.schema import Record
from mitigauge.text import decode

if TYPE_CHECKING:
    from pydantic import TypeAdapter

FORMAT = 1
MAX_FILE_BYTES = 512 * 2**20

T = TypeVar("T")


class PlannedConfiguration(TypedDict):
    name: str
    kernel: str


class LeftOut(TypedDict):
    """This names a benchmark that the plan omits, because a configuration cannot affect it here."""

    configuration: str
    kernel: str
    benchmark: str
    reason: str


class Planned(TypedDict):
    """This is as much of campaign.json as the analysis reads."""

    id: str
    created: str
    mitigauge: str
    command: str
    baseline: str
    tolerance: float | None
    seed: int | None
    rounds: int | None
    until_decided: bool
    nodes: list[str]
    controls: list[str]
    locked: list[str]
    benchmarks: list[str]
    configurations: list[PlannedConfiguration]
    order: list[list[str]]
    left_out: list[LeftOut]
    bios_setting: str
    #: The benchmarks and configurations that were asked for by name, not by a suite or a default.
    named: list[str]
    attribute: bool
    #: Parsed by the attribution, so that damage to them loses only the shares.
    findings: object | None


def read_record(path: str | Path) -> Record:
    record = _document(path, "record", Record)
    withhold(record)
    return record


def read_planned(path: Path) -> Planned:
    plan = _document(path, "campaign", Planned)
    looks = plan["rounds"] if plan["until_decided"] else None
    if not 0 <= (plan["tolerance"] or 0) < 1e6 or not (looks is None or 0 < looks < 1e6):
        raise ValueError("its tolerance or rounds is not valid")
    if not all(each["name"] for each in plan["configurations"]):
        raise ValueError("one of its configurations has no name")
    return plan


def _document(path: str | Path, name: str, kind: type[T]) -> T:
    document = parsed(read_bytes(path))
    if not isinstance(document, dict) or document.get("kind") != f"mitigauge-{name}":
        raise ValueError(f"it is not a mitigauge {name}")
    if document.get("format") != FORMAT:
        raise ValueError(
            f"it has format {document.get('format')!r} and this mitigauge reads format {FORMAT}; "
            "a newer mitigauge may read it"
        )
    try:
        return parse(kind, document, fill=True)
    except Misshapen as error:
        raise ValueError(f"its parts are not those of a {name} ({error})") from None


def read_bytes(path: str | Path) -> bytes:
    try:
        # Without O_NONBLOCK, a stray named pipe would be waited on for ever.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            size = os.fstat(descriptor).st_size
            if size > MAX_FILE_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
            return os.read(descriptor, size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ValueError(f"it cannot be read ({error.strerror})") from None


def parsed(data: bytes) -> object:
    try:
        # Records repeat most of their text, and this parser keeps one copy of it.
        return from_json(data)
    except ValueError:
        return _parsed_leniently(data)


def _parsed_leniently(data: bytes) -> object:
    """Parse JSON that has a BOM, is in UTF-16, or holds bytes that a node could not decode."""
    try:
        text = json.dumps(json.loads(decode(data)), ensure_ascii=False)
        return json.loads(re.sub("[\ud800-\udfff]", lambda c: f"\\\\u{ord(c[0]):x}", text))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is truncated or not JSON ({error})") from None


class Misshapen(ValueError):
    """A part of a document has the wrong type. `place` is the path of keys that leads to it."""

    def __init__(self, place: list[str], reason: str):
        super().__init__(f"{'.'.join(place) or 'the top'}: {reason}")
        self.place = place


def parse(kind: type[T], value: object, *, fill: bool = False) -> T:
    """Check JSON against the TypedDict that describes it, and convert no value.

    An optional key that is missing becomes None, and unknown keys are dropped. With `fill`, any
    key that is missing or null gets its type's empty value, and unknown keys stay.
    """
    try:
        return cast(T, _adapter(cast(Any, kind), fill).validate_python(value, strict=True))
    except ValidationError as error:
        fault = error.errors()[0]
        raise Misshapen([str(part) for part in fault["loc"]], fault["msg"]) from None


@functools.cache
def _adapter(kind: Any, fill: bool) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter  # It is slow to import, and a CSV file does without it.

    return TypeAdapter(_with_defaults(kind, fill))


def _with_defaults(kind: Any, fill: bool) -> Any:
    """Return the type with the defaults of `parse`, in a TypedDict that pydantic accepts.

    Before Python 3.12 it refuses the standard library's, which is the only one that nodes have.
    """
    import typing_extensions
    from pydantic import BeforeValidator, Field

    if not typing.is_typeddict(kind):
        inner = tuple(_with_defaults(each, fill) for each in typing.get_args(kind))
        if NoneType in inner:
            return inner[0] | None
        return typing.get_origin(kind)[inner] if inner else kind
    fields, empties = {}, {}
    for name, hint in typing.get_type_hints(kind).items():
        fields[name] = _with_defaults(hint, fill)
        if NoneType in typing.get_args(hint):
            fields[name] = Annotated[fields[name], Field(default=None)]
        else:
            empties[name] = typing.get_origin(hint) or hint

    def filled(value: object) -> object:
        if not isinstance(value, dict):
            return value
        return value | {name: empty() for name, empty in empties.items() if value.get(name) is None}

    copy = cast(Any, typing_extensions.TypedDict)(kind.__name__, fields)
    copy.__pydantic_config__ = {"extra": "allow" if fill else "ignore"}
    return Annotated[copy, BeforeValidator(filled)] if fill else copy
