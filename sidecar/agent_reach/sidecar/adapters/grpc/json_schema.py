"""Describes a protobuf message's JSON form as a JSON Schema."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from google.protobuf.descriptor import FieldDescriptor

from agent_reach.model.agent import Schema

if TYPE_CHECKING:
    from google.protobuf.descriptor import Descriptor

# Messages whose JSON is not an object of their fields.
SPECIAL_FORMS: dict[str, Schema] = {
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
    "google.protobuf.Duration": {"type": "string", "description": "Seconds, such as 1.5s"},
    "google.protobuf.FieldMask": {"type": "string", "description": "Field paths, between commas"},
    "google.protobuf.Struct": {"type": "object"},
    "google.protobuf.ListValue": {"type": "array"},
    "google.protobuf.Value": {},
    "google.protobuf.Any": {"type": "object"},
}
_SCALARS: dict[int, Schema] = {
    FieldDescriptor.CPPTYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.CPPTYPE_STRING: {"type": "string"},
    FieldDescriptor.CPPTYPE_FLOAT: {"type": "number"},
    FieldDescriptor.CPPTYPE_DOUBLE: {"type": "number"},
    FieldDescriptor.CPPTYPE_INT32: {"type": "integer"},
    FieldDescriptor.CPPTYPE_UINT32: {"type": "integer", "minimum": 0},
    # Replies give these as strings, and a caller may send one back.
    FieldDescriptor.CPPTYPE_INT64: {"type": ["integer", "string"]},
    FieldDescriptor.CPPTYPE_UINT64: {"type": ["integer", "string"], "minimum": 0},
}


def wrapped_field(message: Descriptor) -> FieldDescriptor | None:
    """The one field of a wrapper such as `Int64Value`, whose JSON is that of the field."""
    return message.fields_by_name["value"] if message.file.name == "google/protobuf/wrappers.proto" else None


def map_value(field: FieldDescriptor) -> FieldDescriptor | None:
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def schema_of(root: Descriptor, comments: Mapping[str, str]) -> Schema:
    """Nested messages go under `$defs`, since they may contain themselves."""
    definitions: dict[str, Schema] = {}
    pending: list[Descriptor] = []

    def of_value(field: FieldDescriptor) -> Schema:
        if message := field.message_type:
            if message.full_name in SPECIAL_FORMS or wrapped_field(message):
                return of_message(message)
            pending.append(message)
            return {"$ref": f"#/$defs/{message.full_name}"}
        if enum := field.enum_type:
            return {"enum": [*enum.values_by_name, *enum.values_by_number]}
        if field.type == FieldDescriptor.TYPE_BYTES:
            return {"type": "string", "contentEncoding": "base64"}
        return _SCALARS[field.cpp_type]

    def of_field(field: FieldDescriptor) -> Schema:
        if value := map_value(field):
            schema: Schema = {"type": "object", "additionalProperties": of_value(value)}
        else:
            schema = {"type": "array", "items": of_value(field)} if field.is_repeated else of_value(field)
        return schema | {"description": comments[field.full_name]} if field.full_name in comments else schema

    def of_message(message: Descriptor) -> Schema:
        if message.full_name in SPECIAL_FORMS:
            return SPECIAL_FORMS[message.full_name]
        if wrapped := wrapped_field(message):
            return of_value(wrapped)
        return {"type": "object", "properties": {field.name: of_field(field) for field in message.fields}}

    schema = of_message(root)
    while pending:
        if (message := pending.pop()).full_name not in definitions:
            definitions[message.full_name] = of_message(message)
    return schema | {"$defs": definitions} if definitions else schema
