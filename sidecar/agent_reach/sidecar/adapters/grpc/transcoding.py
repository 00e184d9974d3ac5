"""JSON to protobuf and back. A payload that would arrive changed is refused, with its field."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, EncodeError
from google.protobuf.message_factory import GetMessageClass

from agent_reach.errors import InvalidPayload, InvalidResponse
from agent_reach.model.names import near_names, suggestion
from agent_reach.model.text import without_bom
from agent_reach.sidecar.adapters.grpc.catalog import Catalog
from agent_reach.sidecar.adapters.grpc.json_schema import SPECIAL_FORMS, map_value, wrapped_field
from agent_reach.sidecar.payload.field_path import format_path

if TYPE_CHECKING:
    from google.protobuf.descriptor import Descriptor

Path = tuple[str | int, ...]

_MAX_EXACT_DOUBLE = 2**53
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]*={0,2}")
_INTEGER = re.compile(r"-?[0-9]+")
_FLOATS = FieldDescriptor.CPPTYPE_FLOAT, FieldDescriptor.CPPTYPE_DOUBLE
_LONGS = FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64
# The library lets these through for some wrong values.
_PARSE_ERRORS = json_format.Error, ValueError, TypeError, AttributeError, KeyError, OverflowError


def to_protobuf(text: bytes, catalog: Catalog, method: str) -> bytes:
    kind = catalog.method(method).input_type
    try:
        value = msgspec.json.decode(without_bom(text) or b"{}")
    except (ValueError, RecursionError) as error:
        raise _invalid((), f"it is not valid JSON ({error})") from None
    for _ in _checked_fields(value, kind, ()):
        pass
    try:
        return bytes(_parse(value, kind, catalog).SerializeToString())
    except (*_PARSE_ERRORS, EncodeError) as error:
        # The library's messages give no path that can be relied on, so each field is tried alone.
        for path, owner, alone in _checked_fields(value, kind, ()):
            try:
                _parse(alone, owner, catalog)
            except _PARSE_ERRORS as own_error:
                raise _invalid(path, str(own_error)) from None
        raise _invalid((), str(error)) from None


def from_protobuf(wire: bytes, catalog: Catalog, method: str) -> bytes:
    kind = catalog.method(method).output_type
    try:
        return msgspec.json.encode(
            json_format.MessageToDict(
                GetMessageClass(kind).FromString(wire),
                always_print_fields_with_no_presence=True,  # a zero or an empty list is an answer too
                preserving_proto_field_name=True,
                descriptor_pool=catalog.pool,
            )
        )
    except (*_PARSE_ERRORS, DecodeError) as error:
        raise InvalidResponse(
            f"`{method}` answered, but not with a {kind.full_name} that JSON can hold ({error}). "
            "Check that the descriptors match the server."
        ) from None


def has_more_fields(limit: int, wire: bytes, kind: Descriptor) -> bool:
    """Whether the message has over `limit` values. It looks at no more than that."""
    try:
        pending = [GetMessageClass(kind).FromString(wire)]
    except DecodeError:
        return False
    while pending and limit >= 0:
        message = pending.pop()
        if message.DESCRIPTOR.full_name == "google.protobuf.Any":
            limit -= message.ByteSize()  # still packed, so each byte may be one
        for field, value in message.ListFields():
            limit -= len(value) if field.is_repeated else 1
            if limit >= 0 and (map_value(field) or field).message_type:
                pending += value.values() if map_value(field) else value if field.is_repeated else [value]
    return limit < 0


def _parse(value: Any, kind: Descriptor, catalog: Catalog) -> Any:
    return json_format.ParseDict(value, GetMessageClass(kind)(), descriptor_pool=catalog.pool)


def _checked_fields(value: Any, kind: Descriptor, path: Path) -> Iterator[tuple[Path, Descriptor, Any]]:
    """Each field as a message of its own, innermost first. Raises for what the library would alter."""
    if wrapped := wrapped_field(kind):
        _check_scalar(value, wrapped, path)
    elif kind.full_name in SPECIAL_FORMS:
        _check_doubles(value, path)
    elif not isinstance(value, dict):
        raise _invalid(path, f"{kind.full_name} is written as an object")
    else:
        seen = set()
        for name, given in value.items():
            field = _field(kind, name, path)
            if field.number in seen:
                raise _invalid((*path, name), "it is given twice, in two spellings")
            seen.add(field.number)
            for place, item, holder in _items(given, field, (*path, name)):
                if holder.message_type and item is not None:
                    yield from _checked_fields(item, holder.message_type, place)
                else:
                    _check_scalar(item, holder, place)
            yield (*path, name), kind, {name: given}


def _field(kind: Descriptor, name: str, path: Path) -> FieldDescriptor:
    field = kind.fields_by_name.get(name) or next((one for one in kind.fields if one.json_name == name), None)
    if field is None:
        hint = suggestion(near_names(name, kind.fields_by_name))
        raise _invalid((*path, name), f"{kind.full_name} has no such field.{hint}")
    return field


def _items(given: Any, field: FieldDescriptor, path: Path) -> Iterator[tuple[Path, Any, FieldDescriptor]]:
    if not field.is_repeated:
        yield path, given, field
    elif value := map_value(field):
        if isinstance(given, dict):
            yield from (((*path, key), item, value) for key, item in given.items())
    elif isinstance(given, list):
        yield from (((*path, index), item, field) for index, item in enumerate(given))


def _check_scalar(value: Any, field: FieldDescriptor, path: Path) -> None:
    if field.type == FieldDescriptor.TYPE_BYTES:
        if isinstance(value, str) and not _BASE64.fullmatch(value):
            raise _invalid(path, "bytes are written in base64")
    elif field.enum_type and isinstance(value, bool | float):
        raise _invalid(path, f"it must be one of {', '.join(field.enum_type.values_by_name)}")
    elif field.cpp_type in _FLOATS:
        if isinstance(value, bool):
            raise _invalid(path, "it must be a number")
        _check_doubles(value, path)
    elif field.cpp_type in _LONGS:
        rounded = isinstance(value, float) and abs(value) >= _MAX_EXACT_DOUBLE
        if rounded or (isinstance(value, str) and not _INTEGER.fullmatch(value)):
            raise _invalid(path, "it must be an integer in plain digits")


def _check_doubles(value: Any, path: Path) -> None:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _check_doubles(item, (*path, key))
    elif isinstance(value, int) and abs(value) > _MAX_EXACT_DOUBLE:
        raise _invalid(path, "a double may round an integer past 2^53. Send it as a string")


def _invalid(path: Path, problem: str) -> InvalidPayload:
    field = format_path(path)
    where, problem = f" at `{field}`" if field else "", problem[:400].rstrip(".")
    ending = "" if problem.endswith("?") else "."
    return InvalidPayload(f"The payload does not fit the gRPC method{where}: {problem}{ending}", field=field)
