"""Converts users' own types to and from JSON, with pydantic for its types and msgspec for the rest."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import msgspec

from agent_reach.model.agent import Schema
from agent_reach.model.duration import Duration


def _encode_other(value: Any) -> Any:
    if isinstance(value, Duration):
        return float(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


encode: Callable[[Any], bytes] = msgspec.json.Encoder(enc_hook=_encode_other).encode


class TypeCodec(NamedTuple):
    """A type's JSON Schema, and its reader, which raises ValueError for JSON that does not fit."""

    schema: Schema
    read: Callable[[bytes], Any]


def is_record(hint: Any) -> bool:
    """Whether `hint` is a dataclass, a TypedDict, a msgspec struct or a pydantic model."""
    marks = ("__dataclass_fields__", "__required_keys__", "__struct_fields__", "model_fields")
    return any(hasattr(hint, mark) for mark in marks)


def codec_for(hint: Any) -> TypeCodec:
    """Raises TypeError for a type that JSON cannot carry."""
    if not _mentions_pydantic(hint, set()):
        try:
            return TypeCodec(_with_root_inline(msgspec.json.schema(hint)), msgspec.json.Decoder(hint).decode)
        except TypeError:
            # A model may hide behind an annotation that is a string.
            if "pydantic" not in sys.modules:
                raise
    return _pydantic_codec(hint)


def _pydantic_codec(hint: Any) -> TypeCodec:
    import pydantic

    def read(text: bytes) -> Any:
        try:
            return adapter.validate_json(text)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise ValueError(f"{first['msg']} - at `{'.'.join(['$', *map(str, first['loc'])])}`") from None

    try:
        adapter = pydantic.TypeAdapter(hint)
        return TypeCodec(_with_root_inline(adapter.json_schema()), read)
    except pydantic.PydanticUserError as error:
        raise TypeError(error.message.partition(". ")[0]) from None


def _mentions_pydantic(hint: Any, seen: set[int]) -> bool:
    """msgspec would silently ignore pydantic's constraints and validators."""
    if id(hint) in seen:
        return False
    seen.add(id(hint))
    if hasattr(hint, "__pydantic_validator__") or type(hint).__module__.startswith(
        ("pydantic", "annotated_types")
    ):
        return True
    parts = list(get_args(hint))
    if dataclasses.is_dataclass(hint):
        parts += [part for field in dataclasses.fields(hint) for part in (field.type, field.default)]
    return any(_mentions_pydantic(part, seen) for part in parts)


def _with_root_inline(schema: Schema) -> Schema:
    """People and models look for `properties` at the top, not behind a `$ref`."""
    if (reference := schema.pop("$ref", None)) is None:
        return schema
    definitions, name = schema.pop("$defs"), reference.rpartition("/")[2]
    schema = {**definitions[name], **schema}
    if encode(reference) not in encode(definitions):
        del definitions[name]
    return {**schema, "$defs": definitions} if definitions else schema
