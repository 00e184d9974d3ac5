"""What a capability's input schema says about calling it in words."""

from __future__ import annotations

import re
from typing import Any

from agent_reach._servers.model.references import resolve_ref
from agent_reach.model.agent import Agent, AgentCapability, HttpTemplate, PayloadMapping, Schema

TEMPLATE_FIELD = re.compile(r"\{([^{}?][^{}]*)\}")

_MAX_SUBSCHEMAS = 64
_ANY_OBJECT: Schema = {"type": "object"}
# Keywords that may ask for, or allow, values that `properties` and `required` do not show.
_UNLISTED = (
    "$dynamicRef", "anyOf", "const", "dependencies", "dependentRequired", "dependentSchemas", "enum",
    "if", "items", "minProperties", "not", "oneOf", "prefixItems",
)  # fmt: skip


class Parameters:
    """The top-level parameters of a schema, with its local `$ref`s and `allOf`s merged in."""

    def __init__(self, schema: Schema | None) -> None:
        self.schema = schema or {}
        self.properties: dict[str, Schema] = {}
        self.required: list[str] = []
        self._query_is_a_filter = False
        merged, self.complete = self._merged(self.schema)
        for part in merged:
            for name, declared in part.get("properties", {}).items():
                for piece in self._merged(declared)[0]:
                    self.properties[name] = piece | self.properties.get(name, {})
                self.properties.setdefault(name, {})
            self.required += [name for name in part.get("required", ()) if name not in self.required]
            if (
                "object" not in _types(part, "object")
                or any(keyword in part for keyword in _UNLISTED)
                # Agents that 0.1.0 imported from OpenAPI have this pattern, for a `query` that is dropped.
                or part.get("patternProperties", {}).keys() - {"^query$"}
                or (isinstance(part.get("additionalProperties"), dict) and part["additionalProperties"])
            ):
                self.complete = False

        if _has_unread_query(self.schema):
            del self.properties["query"]

    @classmethod
    def of(cls, agent: Agent, capability: AgentCapability) -> Parameters:
        """As a caller sees them: before the capability's mapping renames fields and fills in defaults."""
        schema = agent.schema(capability.input_schema)
        is_tool = capability.http or capability.grpc_method or agent.endpoint.lower().startswith("mcp+")
        if not schema and capability.http:
            schema = _schema_of_template(capability.http)
        elif not schema and is_tool:
            schema = _ANY_OBJECT  # it has parameters of its own, even if the mesh was not told them
        parameters = cls(schema)
        if capability.mapping:
            parameters._undo(capability.mapping)
        # A tool's optional `query` is a filter on what it changes, which nobody reads as a request.
        if is_tool and capability.effects != "read_only" and "query" not in parameters.required:
            parameters._query_is_a_filter = True
        return parameters

    @property
    def takes_words(self) -> bool:
        """Whether `{"query": words}` is a whole payload, which the agent is known to read."""
        if not self.schema:
            return True
        is_enough = self.complete and not self._query_is_a_filter and set(self.required) <= {"query"}
        return is_enough and "query" in self.properties and _is_free_text(self.properties["query"])

    @property
    def is_free_form(self) -> bool:
        """Whether it takes any object. It can be sent the words, but may not read them."""
        return not self.needs_arguments and not (
            {"properties", "$ref", "allOf"} & self.schema.keys()
            or self.schema.get("additionalProperties") is False
        )

    @property
    def needs_arguments(self) -> bool:
        """Optional ones count, since the words may narrow what the capability does."""
        return not self.takes_words and bool(self.properties or self.required or not self.complete)

    def _undo(self, mapping: PayloadMapping) -> None:
        self.required = [name for name in self.required if name not in mapping.defaults]
        if place := mapping.rename.get("query"):
            name, nested, _ = place.partition(".")
            declared = self.properties.pop(name, {})
            self.properties["query"] = {"type": "string"} if nested or not declared else declared
            self.required = ["query" if one == name else one for one in self.required]

    def _merged(self, schema: Any) -> tuple[list[Schema], bool]:
        """`schema` and all that it includes, and whether all of that could be followed."""
        parts, pending = list[Schema](), [schema]
        while pending and len(parts) < _MAX_SUBSCHEMAS:
            if isinstance(part := pending.pop(0), dict):
                parts.append(part)
                pending += part.get("allOf", ())
                if "$ref" in part:
                    pending.append(None if part["$ref"] == "#" else resolve_ref(self.schema, part["$ref"]))
            elif part is not True:
                return parts, False
        return parts, not pending


def _has_unread_query(schema: Schema) -> bool:
    """The SDK of 0.1.0 ends every handler's schema with this `query`, and drops what is sent in it."""
    return (
        list(schema.get("properties", {}).items())[-1:] == [("query", {"type": "string"})]
        and schema.get("required") == []
        and schema.get("additionalProperties") is False
    )


def _schema_of_template(template: HttpTemplate) -> Schema:
    fields = TEMPLATE_FIELD.findall(" ".join([template.path, *template.headers.values()]))
    fields += [template.body] if template.body else []
    if not fields and template.method not in ("GET", "HEAD"):
        return _ANY_OBJECT
    return {
        "properties": {name.removesuffix("?"): {"type": "string"} for name in fields},
        "required": [name for name in fields if not name.endswith("?")],
    }


def _types(schema: Schema, default: str) -> list[str]:
    declared = schema.get("type", default)
    return declared if isinstance(declared, list) else [declared]


def _is_free_text(schema: Schema) -> bool:
    if "enum" in schema or "const" in schema:
        return False
    options = [
        one for keyword in ("anyOf", "oneOf") for one in schema.get(keyword, ()) if isinstance(one, dict)
    ]
    return any(map(_is_free_text, options)) if options else "string" in _types(schema, "string")
