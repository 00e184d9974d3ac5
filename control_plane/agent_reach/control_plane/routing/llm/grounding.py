"""Keeps the arguments that the words give, and lists those that the caller must be asked for."""

from __future__ import annotations

import enum
from decimal import Decimal
from typing import Any

from agent_reach.control_plane.routing.llm import dates
from agent_reach.control_plane.routing.llm.candidates import ToolCandidate
from agent_reach.control_plane.routing.llm.completion import LlmError
from agent_reach.control_plane.routing.llm.numbers import numbers_in
from agent_reach.control_plane.routing.llm.schemas import types_of
from agent_reach.control_plane.routing.llm.values import (
    ParameterTraits,
    is_placeholder,
    number_is_given,
    string_is_given,
)
from agent_reach.control_plane.routing.llm.words import FILLER, Words, stems_of, tokens_of
from agent_reach.model.agent import Schema

MAX_VALUES = 500
MAX_DESCRIPTION_CHARACTERS = 2000
_ALL = ("", "all", "any", "dontcare", "none", "null")


class _Lacking(enum.Enum):
    EMPTY = enum.auto()  # the model said, in its way, that it has no value
    INVENTED = enum.auto()


def check_arguments(
    arguments: dict[str, Any], candidate: ToolCandidate, words: Words
) -> tuple[dict[str, Any], list[str]]:
    """The arguments to keep, and the parameters to ask for. Raises `LlmError` if neither would be safe."""
    properties, checker = candidate.flat_schema["properties"], _Checker(words)
    checked = {
        name: checker.check(name, value, properties.get(name, {})) for name, value in arguments.items()
    }
    kept = {name: value for name, value in checked.items() if not isinstance(value, _Lacking)}
    takes_others = not candidate.parameters.complete or candidate.parameters.schema.get(
        "additionalProperties"
    )
    if kept.keys() - properties.keys() and not takes_others:
        # The agent would ignore it, and so do more than was asked.
        raise LlmError("it gave an argument that the capability does not have")

    required, unused = candidate.parameters.required, _Unused(words, candidate, kept)
    if unused.is_empty:
        kept = {
            name: value
            for name, value in kept.items()
            if not _is_unprompted_choice(name, value, properties.get(name, {}), words)
        }
    missing = [name for name in required if name not in kept]
    # Leaving out an optional argument can widen a call, so it is asked for if the words may hold its value.
    for name, schema in properties.items():
        if name not in required and (name not in kept or _means_all(kept[name])):
            invented = checked.get(name) is _Lacking.INVENTED
            if unused.could_give(arguments[name]) if invented else unused.could_limit(name, schema):
                missing.append(name)
                kept.pop(name, None)
    return kept, missing


class _Checker:
    def __init__(self, words: Words) -> None:
        self._words, self._left = words, MAX_VALUES

    def check(self, name: str, value: Any, schema: Schema) -> Any:
        """`value` without its empty members, or why it cannot be used."""
        self._left -= 1
        if self._left < 0:
            raise LlmError(f"its arguments have more than {MAX_VALUES} values")
        if value is None:
            return _Lacking.EMPTY
        if isinstance(value, bool) or _is_among(value, [schema.get("default"), *schema.get("enum", ())]):
            return value
        if isinstance(value, dict):
            properties = schema.get("properties", {})
            members = {key: self.check(key, part, properties.get(key, {})) for key, part in value.items()}
            # Inside an object, a list that must be there may well be empty.
            members |= {key: [] for key in schema.get("required", ()) if value.get(key) == []}
            kept = {key: part for key, part in members.items() if part is not _Lacking.EMPTY}
            return _Lacking.INVENTED if _Lacking.INVENTED in kept.values() else kept or _Lacking.EMPTY
        if isinstance(value, list):
            described = {"description": schema.get("description", "")} | schema.get("items", {})
            items = [self.check(name, item, described) for item in value]
            if all(item is _Lacking.EMPTY for item in items):
                return _Lacking.EMPTY
            return _Lacking.INVENTED if any(isinstance(item, _Lacking) for item in items) else items
        parameter = ParameterTraits(name, schema)
        if not isinstance(value, str):
            return value if number_is_given(value, parameter, self._words) else _Lacking.INVENTED
        if is_placeholder(value, parameter, self._words):
            return _Lacking.EMPTY
        return value if string_is_given(value, parameter, self._words) else _Lacking.INVENTED


class _Unused:
    """What the words say beyond the capability's own texts and the arguments that were kept."""

    def __init__(self, words: Words, candidate: ToolCandidate, kept: dict[str, Any]) -> None:
        description, given = candidate.description[:MAX_DESCRIPTION_CHARACTERS], " ".join(_texts_in(kept))
        used = " ".join([candidate.agent, candidate.capability, description, given])
        known = stems_of(f"{used} {' '.join(candidate.flat_schema['properties'])}") | FILLER
        self._words, self._stems = words, words.stems - known
        self.is_empty = not self._stems
        self._numbers = words.numbers - numbers_in(given.casefold())
        # With nothing but choices the call is near its widest, so weaker signs count.
        properties = candidate.flat_schema["properties"]
        is_narrowed = any(
            not isinstance(v, bool) and "enum" not in properties.get(n, {}) for n, v in kept.items()
        )
        names = words.names if is_narrowed else words.names + words.qualifiers
        self._has_date = dates.states_date(words) and not (
            any(map(dates.is_moment, _texts_in(kept))) or dates.states_date(Words(given, words.today))
        )
        self._has_name = any(
            (stems := stems_of(name) - FILLER) and not stems & known and not dates.names_time(name)
            for name in names
        )

    def could_limit(self, name: str, schema: Schema) -> bool:
        """Whether the model may have overlooked the value of an optional parameter."""
        is_date = stems_of("date") <= stems_of(name) or str(schema.get("format")).startswith("date")
        return _is_filter(schema) and (self._has_date if is_date else self._has_name)

    def could_give(self, value: Any) -> bool:
        if isinstance(value, int | Decimal):
            return bool(self._numbers)
        if isinstance(value, str) and dates.is_moment(value):
            return dates.mentions_time(self._words)
        return bool(self._stems)


def _is_among(value: Any, allowed: list[Any]) -> bool:
    return value != "" and (float(value) if isinstance(value, Decimal) else value) in allowed


def _is_unprompted_choice(name: str, value: Any, schema: Schema, words: Words) -> bool:
    """A boolean or `enum` value that the words do not mention, so that only a synonym could have given it."""
    if value == schema.get("default"):
        return False
    if isinstance(value, bool):
        return not (stems_of(f"{name} {schema.get('description', '')}") - FILLER) & words.stems
    is_choice = isinstance(value, str) and len(schema.get("enum", ())) > 1
    return is_choice and not stems_of(value) & words.stems


def _is_filter(schema: Schema) -> bool:
    """Free text that probably means "all" when it is left out."""
    item = schema.get("items", schema)
    return "string" in types_of(item) and "enum" not in item and _means_all(schema.get("default") or "")


def _means_all(value: Any) -> bool:
    return isinstance(value, str) and "".join(tokens_of(value)) in _ALL


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [text for part in parts for text in _texts_in(part)]
    return [str(value)]
