"""Turns the schemas of an OpenAPI document into JSON Schemas that stand alone."""

import re
from typing import Any

from agent_reach._servers.model.references import resolve_ref
from agent_reach.errors import InvalidRequest
from agent_reach.model.agent import Schema

# Only these hold schemas. Anywhere else, as in `default` or `examples`, a `$ref` is data.
_HOLD_SCHEMAS = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems", "contains"),
    *("additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties"),
}
_NAME_SCHEMAS = {"properties", "patternProperties", "dependentSchemas"}
_DROPPED = {"$id", "$schema", "$defs", "definitions", "discriminator", "xml", "externalDocs", "nullable"}


class Schemas:
    def __init__(self, document: dict[str, Any], *, is_3_0: bool) -> None:
        self._document, self._is_3_0 = document, is_3_0
        self._names: dict[str, str] = {}  # by `$ref`
        self._converted: dict[str, tuple[Any, list[str]]] = {}  # by `$ref`, with those that it uses

    def resolved(self, node: Any) -> Any:
        """What `node` refers to, or else itself."""
        seen = []
        while isinstance(node, dict) and "$ref" in node:
            if node["$ref"] in seen:
                raise InvalidRequest(f"`{node['$ref']}` refers only to itself.")
            seen.append(node["$ref"])
            node = self._at(node["$ref"])
        return node

    def standalone(self, schema: Schema) -> Schema:
        """`schema`, with all that it refers to under `$defs`."""
        waiting: list[str] = []
        root, definitions = self._convert(schema, waiting), {}
        while waiting:
            reference = waiting.pop()
            if self._names[reference] not in definitions:
                if reference not in self._converted:
                    used: list[str] = []
                    self._converted[reference] = self._convert(self._at(reference), used), used
                definitions[self._names[reference]], used = self._converted[reference]
                waiting += used
        return {**root, "$defs": definitions} if definitions else {**root}

    def _at(self, reference: object) -> Any:
        if not (isinstance(reference, str) and reference.startswith("#/")):
            raise InvalidRequest(f"`{reference}` is not in this file, and is not fetched. Bundle it in.")
        if (node := resolve_ref(self._document, reference)) is None:
            raise InvalidRequest(f"`{reference}` refers to nothing.")
        return node

    def _convert(self, node: Any, used: list[str]) -> Any:
        if isinstance(node, list):
            return [self._convert(item, used) for item in node]
        if not isinstance(node, dict):
            return node
        if self._is_3_0:
            node = {"$ref": node["$ref"]} if "$ref" in node else self._modernised(node)
        schema: Schema = {}
        for key, value in node.items():
            if key == "$ref":
                self.resolved(node)
                used.append(value)
                schema[key] = f"#/$defs/{self._name_of(value)}"
            elif key in _NAME_SCHEMAS and isinstance(value, dict):
                schema[key] = {name: self._convert(inner, used) for name, inner in value.items()}
            elif key not in _DROPPED and not key.startswith("x-"):
                schema[key] = self._convert(value, used) if key in _HOLD_SCHEMAS else value
        return schema

    def _name_of(self, reference: str) -> str:
        if reference not in self._names:
            name = reference.removeprefix("#/components/schemas/")
            # `+` is not allowed in a component's name, so these cannot clash with one.
            self._names[reference] = (
                name if re.fullmatch(r"[\w.-]+", name, re.A) else f"ref+{len(self._names)}"
            )
        return self._names[reference]

    def _modernised(self, old: Schema) -> Schema:
        """OpenAPI 3.0 has a dialect of its own."""
        schema = dict(old)
        if old.get("nullable") and isinstance(old.get("type"), str):
            schema["type"] = [old["type"], "null"]
        for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(old.get(exclusive), bool) and schema.pop(exclusive) and bound in old:
                schema[exclusive] = schema.pop(bound)
        match old:
            case {"required": list(required), "properties": dict(properties)}:
                fields = {name: self.resolved(field) for name, field in properties.items()}
                replies_only = [
                    name for name, f in fields.items() if isinstance(f, dict) and f.get("readOnly")
                ]
                schema["required"] = [name for name in required if name not in replies_only]
        return schema
