"""What a capability's input schema says about calling it in words."""

from __future__ import annotations

from typing import Any
from urllib.parse import unquote

from agent_reach.model.agent import Schema

_MAX_SUBSCHEMAS = 64
# Keywords that may ask for, or allow, values that `properties` and `required` do not show.
_UNLISTED = (
    "$dynamicRef", "anyOf", "const", "dependencies", "dependentRequired", "dependentSchemas", "enum",
    "if", "items", "minProperties", "not", "oneOf", "patternProperties", "prefixItems",
)  # fmt: skip


class Parameters:
    """The top-level parameters of a schema, with its local `$ref`s and `allOf`s merged in."""

    def __init__(self, schema: Schema | None) -> None:
        self._root = schema or {}
        self.properties: dict[str, Schema] = {}
        self.required: list[str] = []
        merged, self.complete = self._merged(self._root)
        for part in merged:
            for name, declared in part.get("properties", {}).items():
                for piece in self._merged(declared)[0]:
                    self.properties[name] = piece | self.properties.get(name, {})
                self.properties.setdefault(name, {})
            self.required += [name for name in part.get("required", ()) if name not in self.required]
            if (
                "object" not in _types(part, "object")
                or any(keyword in part for keyword in _UNLISTED)
                or (isinstance(part.get("additionalProperties"), dict) and part["additionalProperties"])
            ):
                self.complete = False

    @property
    def takes_words(self) -> bool:
        """Whether `{"query": words}` is a whole payload, which the agent is known to read."""
        if not self._root:
            return True
        query = self.properties.get("query")
        return (
            query is not None and _is_free_text(query) and self.complete and self.required in ([], ["query"])
        )

    @property
    def needs_arguments(self) -> bool:
        """Optional ones count, since the words may narrow what the capability does."""
        return not self.takes_words and bool(self.properties or self.required or not self.complete)

    def _merged(self, schema: Any) -> tuple[list[Schema], bool]:
        """`schema` and all that it includes, and whether all of that could be followed."""
        parts, pending = list[Schema](), [schema]
        while pending and len(parts) < _MAX_SUBSCHEMAS:
            if isinstance(part := pending.pop(0), dict):
                parts.append(part)
                pending += part.get("allOf", ())
                if "$ref" in part:
                    pending.append(self._referred(part["$ref"]))
            elif part is not True:
                return parts, False
        return parts, not pending

    def _referred(self, reference: str) -> Any:
        if not reference.startswith("#/"):
            return None
        found: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
        return found


def _types(schema: Schema, default: str) -> list[str]:
    declared = schema.get("type", default)
    return declared if isinstance(declared, list) else [declared]


def _is_free_text(schema: Schema) -> bool:
    if "enum" in schema or "const" in schema:
        return False
    options = [option for option in schema.get("anyOf", schema.get("oneOf", ())) if isinstance(option, dict)]
    return "string" in _types(schema, "") or any(map(_is_free_text, options))
