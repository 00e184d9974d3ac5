"""Reads what a schema asks for at each place in a value. The validator says whether it matches."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from agent_reach._servers.model.references import resolve_ref
from agent_reach.sidecar.payload.schemas import Validator, json_pointer

_TYPE_NAMES = {
    str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object",
    type(None): "null",
}  # fmt: skip
_IMPLIED_TYPES = {"properties": "object", "required": "object", "items": "array", "prefixItems": "array"}


class Shape:
    """One subschema. Where the schema says nothing, it has no keywords."""

    def __init__(self, validator: Validator, pointer: str, keywords: object) -> None:
        self._validator, self._pointer = validator, pointer
        self.keywords: dict[str, Any] = keywords if isinstance(keywords, dict) else {}

    @staticmethod
    def of(validator: Validator) -> Shape:
        return _at(validator, "", validator.schema)

    @cached_property
    def types(self) -> frozenset[str]:
        """The types that its own keywords allow. Empty for any."""
        declared = self.keywords.get("type", ())
        listed = [self.keywords["const"]] if "const" in self.keywords else self.keywords.get("enum", ())
        named = [declared] if isinstance(declared, str) else declared
        return frozenset(named or (_TYPE_NAMES[type(value)] for value in listed))

    @cached_property
    def parts(self) -> list[Shape]:
        """The subschemas that a value must match as well."""
        reference = self.keywords.get("$ref", "")
        if reference != "#" and not reference.startswith("#/"):
            return self._listed("allOf")
        referred = resolve_ref(self._validator.schema, reference)
        return [_at(self._validator, unquote(reference[1:]), referred), *self._listed("allOf")]

    @cached_property
    def unions(self) -> list[list[Shape]]:
        return [branches for keyword in ("anyOf", "oneOf") if (branches := self._listed(keyword))]

    @cached_property
    def expected_types(self) -> frozenset[str]:
        """The types that it names or implies in any branch."""
        return frozenset().union(
            *(
                shape.types or {name for keyword, name in _IMPLIED_TYPES.items() if keyword in shape.keywords}
                for shape in self._applicable(set())
            )
        )

    @cached_property
    def field_names(self) -> frozenset[str]:
        """The fields that it names in any branch."""
        shapes = self._applicable(set())
        return frozenset(
            name
            for s in shapes
            for keyword in ("properties", "required")
            for name in s.keywords.get(keyword, ())
        )

    def field(self, name: str) -> Shape:
        if name in self._properties:
            return self._properties[name]
        return next((shape for names, shape in self._patterns if names.is_valid(name)), self._other_fields)

    def item(self, index: int) -> Shape:
        return self._first_items[index] if index < len(self._first_items) else self._other_items

    def matches(self, value: object) -> bool:
        return self._compiled.is_valid(value)

    @cached_property
    def _compiled(self) -> jsonschema_rs.Validator:
        return self._validator.compile_at(self._pointer)

    @cached_property
    def _properties(self) -> dict[str, Shape]:
        return {name: self._below("properties", name) for name in self.keywords.get("properties", ())}

    @cached_property
    def _patterns(self) -> list[tuple[jsonschema_rs.Validator, Shape]]:
        return [
            (jsonschema_rs.validator_for({"pattern": pattern}), self._below("patternProperties", pattern))
            for pattern in self.keywords.get("patternProperties", ())
        ]

    @cached_property
    def _other_fields(self) -> Shape:
        return self._below("additionalProperties")

    @cached_property
    def _first_items(self) -> list[Shape]:
        return self._listed("prefixItems") or self._listed("items")

    @cached_property
    def _other_items(self) -> Shape:
        return self._below("additionalItems" if self._listed("items") else "items")

    def _applicable(self, seen: set[Shape]) -> Iterator[Shape]:
        if self not in seen:
            seen.add(self)
            yield self
            for shapes in (self.parts, *self.unions):
                for shape in shapes:
                    yield from shape._applicable(seen)

    def _listed(self, keyword: str) -> list[Shape]:
        listed = self.keywords.get(keyword)
        return [self._below(keyword, n) for n in range(len(listed))] if isinstance(listed, list) else []

    def _below(self, keyword: str, key: str | int | None = None) -> Shape:
        if key is None:
            return _at(self._validator, f"{self._pointer}/{keyword}", self.keywords.get(keyword))
        return _at(self._validator, self._pointer + json_pointer([keyword, key]), self.keywords[keyword][key])


def _at(validator: Validator, pointer: str, keywords: object) -> Shape:
    """Each pointer has one shape, so a schema that refers to itself makes a finite graph."""
    if pointer not in validator.shapes:
        validator.shapes[pointer] = Shape(validator, pointer, keywords)
    shape: Shape = validator.shapes[pointer]
    return shape
