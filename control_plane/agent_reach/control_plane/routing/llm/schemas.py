"""Turns an input schema into tool parameters that every vendor accepts and no grammar can force."""

from __future__ import annotations

from typing import Any

import msgspec

from agent_reach._servers.model.references import resolve_ref
from agent_reach.model.agent import Schema

MAX_BYTES = 8000
MAX_DEPTH = 6
MAX_SUBSCHEMAS = 500
_DESCRIPTION_LIMITS = (500, 150, 0)  # characters, tried in turn until the schema is small enough
# Servers compile these into a grammar, or refuse those that they cannot. As prose they only inform.
_HINTS = ("format", "pattern", "minimum", "maximum")
_KEPT = ("type", "description", "enum", "default", "examples", *_HINTS)


def flattened(schema: Schema) -> Schema:
    """`schema` with its references inlined, and its `allOf`s and alternatives merged.

    The result accepts more than `schema` does. It guides the model, and the sidecar validates.
    """
    return _Flattener(schema).flatten(schema, 0)


def tool_parameters(flat: Schema) -> Schema | None:
    """None if the schema lists no parameters, or is too large even without descriptions."""
    if flat.get("properties"):
        for limit in _DESCRIPTION_LIMITS:
            parameters = {"type": "object", "properties": _for_model(flat, limit)["properties"]}
            if required := dict.fromkeys(flat["required"]):
                parameters["description"] = f"required: {', '.join(required)}"
            if len(msgspec.json.encode(parameters)) <= MAX_BYTES:
                return parameters
    return None


def types_of(schema: Schema) -> list[str]:
    declared = schema.get("type")
    return [
        kind for kind in (declared if isinstance(declared, list) else [declared]) if isinstance(kind, str)
    ]


class _Flattener:
    def __init__(self, root: Schema) -> None:
        self._root, self._left = root, MAX_SUBSCHEMAS

    def flatten(self, schema: Any, depth: int, hops: int = 0) -> Schema:
        self._left -= 1
        if not isinstance(schema, dict) or max(depth, hops) > MAX_DEPTH or self._left < 0:
            return {}
        flat = {keyword: schema[keyword] for keyword in _KEPT if keyword in schema}
        if "const" in schema:
            flat["enum"] = [schema["const"]]
        if not isinstance(flat.get("enum", []), list):
            del flat["enum"]
        if isinstance(properties := schema.get("properties"), dict):
            flat["properties"] = {name: self.flatten(part, depth + 1) for name, part in properties.items()}
        if "items" in schema:
            flat["items"] = self.flatten(schema["items"], depth + 1)
        flat["required"] = [name for name in _listed(schema, "required") if isinstance(name, str)]
        referred = [resolve_ref(self._root, schema["$ref"])] if isinstance(schema.get("$ref"), str) else []
        included = [self.flatten(part, depth, hops + 1) for part in referred + _listed(schema, "allOf")]
        if alternatives := _listed(schema, "anyOf") + _listed(schema, "oneOf"):
            included.append(_any_of([self.flatten(part, depth, hops + 1) for part in alternatives]))
        for part in included:
            flat = _both(flat, part)
        return flat


def _listed(schema: Schema, keyword: str) -> list[Any]:
    return value if isinstance(value := schema.get(keyword), list) else []


def _both(first: Schema, second: Schema) -> Schema:
    merged = second | first | {"required": _listed(first, "required") + _listed(second, "required")}
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        merged["properties"] = {name: theirs.get(name, {}) | ours.get(name, {}) for name in ours | theirs}
    return merged


def _any_of(options: list[Schema]) -> Schema:
    options = [option for option in options if types_of(option) != ["null"]]
    if len(options) == 1:
        return options[0]
    merged: Schema = {}
    for option in options:
        merged = _both(merged, option)
    merged = {
        keyword: merged[keyword] for keyword in ("description", "properties", "items") if keyword in merged
    }
    if options and all(map(types_of, options)):
        merged["type"] = list(dict.fromkeys(kind for option in options for kind in types_of(option)))
    if options and all("enum" in option for option in options):
        merged["enum"] = [value for option in options for value in option["enum"]]
    return merged


def _for_model(flat: Schema, limit: int) -> Schema:
    """Nothing is required, so that the model is free to leave out a value that it was not given."""
    shown: Schema = {}
    if len(kinds := [kind for kind in types_of(flat) if kind != "null"]) == 1:
        shown["type"] = kinds[0]
    hints = (f"({hint}: {flat[hint]})" for hint in _HINTS if hint in flat)
    if description := " ".join([str(flat.get("description", ""))[:limit], *hints]).strip():
        shown["description"] = description
    if values := [value for value in flat.get("enum", ()) if value is not None]:
        shown["enum"] = values
    if flat.get("default") is not None:
        shown["default"] = flat["default"]
    if "properties" in flat:
        # A grammar keeps to this order, and a model starts with what is required.
        names = sorted(flat["properties"], key=lambda name: name not in flat.get("required", ()))
        shown["properties"] = {name: _for_model(flat["properties"][name], limit) for name in names}
    if "items" in flat or kinds == ["array"]:  # OpenAI refuses an array without `items`
        shown["items"] = _for_model(flat.get("items", {}), limit)
    return shown
