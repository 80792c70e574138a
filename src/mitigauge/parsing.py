"""Turns JSON from a file into the TypedDict that describes it.

pydantic could do this, but it is slow to import, and refuses the TypedDict that the nodes use.
"""

import functools
import typing
from types import NoneType
from typing import Any, TypeVar, cast

from pydantic_core import SchemaValidator, ValidationError
from pydantic_core import core_schema as schema

T = TypeVar("T")


class Misshapen(ValueError):
    def __init__(self, place: list[str], reason: str):
        super().__init__(f"{'.'.join(place) or 'the top'}: {reason}")
        self.place = place


def parse(kind: type[T], value: object, *, fill: bool = False) -> T:
    """An optional key that is missing becomes None, and unknown keys are dropped.

    With `fill`, any key that is missing or null gets its type's empty value, and unknown keys stay.
    """
    try:
        return cast(T, _validator(cast(Any, kind), fill).validate_python(value))
    except ValidationError as error:
        fault = error.errors()[0]
        raise Misshapen([str(part) for part in fault["loc"] if part != ""], fault["msg"]) from None


@functools.cache
def _validator(kind: Any, fill: bool) -> SchemaValidator:
    return SchemaValidator(_schema(kind, fill))


def _schema(kind: Any, fill: bool) -> schema.CoreSchema:
    if typing.is_typeddict(kind):
        hints = typing.get_type_hints(kind)
        fields = {name: schema.typed_dict_field(_field(hint, fill)) for name, hint in hints.items()}
        config = schema.CoreConfig(strict=True, extra_fields_behavior="allow" if fill else "ignore")
        return schema.typed_dict_schema(fields, config=config)
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if NoneType in inner:
        return schema.nullable_schema(_schema(inner[0], fill))
    if origin is list:
        return schema.list_schema(_schema(inner[0], fill))
    if origin is dict:
        return schema.dict_schema(values_schema=_schema(inner[1], fill))
    return cast(schema.CoreSchema, {"type": "any" if kind in (Any, object) else kind.__name__})


def _field(kind: Any, fill: bool) -> schema.CoreSchema:
    shape = _schema(kind, fill)
    if NoneType in typing.get_args(kind):
        return schema.with_default_schema(shape, default=None)
    if not fill:
        return shape
    empty = typing.get_origin(kind) or kind
    emptied = schema.no_info_plain_validator_function(lambda _: empty())
    from_null = schema.chain_schema([schema.none_schema(), emptied, shape])
    either = schema.union_schema([(shape, ""), (from_null, "")], mode="left_to_right")
    return schema.with_default_schema(either, default=None, validate_default=True)
