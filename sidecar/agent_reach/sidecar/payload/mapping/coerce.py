"""Turns text into the type that a schema asks for. What needs no change is left as it is."""

from __future__ import annotations

import math
import operator
import re
from typing import Any

import jsonschema_rs
import msgspec

from agent_reach.sidecar.payload.field_path import Path
from agent_reach.sidecar.payload.mapping.times import as_date_time, as_unix_time
from agent_reach.sidecar.payload.mapping.tree import ConversionError
from agent_reach.sidecar.payload.shape import Shape

_UNIX_TICKS_PER_SECOND = {
    **dict.fromkeys(("unix-time", "unixtime", "unix-timestamp", "epoch", "epoch-seconds"), 1),
    **dict.fromkeys(("unix-time-ms", "unix-timestamp-ms", "epoch-millis"), 1000),
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,999}")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_DAY_IN_DIGITS = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
_is_date_time = jsonschema_rs.validator_for({"format": "date-time"}, validate_formats=True).is_valid
_is_date = jsonschema_rs.validator_for({"format": "date"}, validate_formats=True).is_valid
_encode = msgspec.json.Encoder().encode


class Coercion:
    """Converts one payload. It changes nothing in place, since each branch of a union needs the original."""

    def __init__(self, zone: str, *, from_markup: bool) -> None:
        self._zone, self._from_markup = zone, from_markup
        self.wrapped_items: set[Path] = set()  # XML elements whose name was dropped, to make a list
        # Without this, a schema that reaches a field by two ways takes time exponential in the depth.
        # Each value is kept, so that its id is not reused.
        self._done: dict[tuple[int, Shape], tuple[Any, Any]] = {}

    def apply(self, value: Any, shape: Shape, path: Path = (), format_name: str = "") -> Any:
        if not shape.keywords:
            return value
        if not ((shape.parts or shape.unions) and isinstance(value, dict | list)):
            return self._convert(value, shape, path, format_name)
        key = id(value), shape
        if key not in self._done:
            try:
                self._done[key] = value, self._convert(value, shape, path, format_name)
            except ConversionError as error:
                self._done[key] = value, error
        if isinstance(converted := self._done[key][1], ConversionError):
            raise converted
        return converted

    def _convert(self, value: Any, shape: Shape, path: Path, format_name: str) -> Any:
        """Returns the same object if nothing in it changes."""
        format_name = shape.keywords.get("format", format_name)
        if self._from_markup and shape.types:
            value = self._as_container(value, shape, path)
        if isinstance(value, dict):
            fields = {name: self.apply(v, shape.field(name), (*path, name)) for name, v in value.items()}
            value = value if all(map(operator.is_, fields.values(), value.values())) else fields
        elif isinstance(value, list):
            items = [self.apply(v, shape.item(n), (*path, str(n))) for n, v in enumerate(value)]
            value = value if all(map(operator.is_, items, value)) else items
        for part in shape.parts:
            value = self.apply(value, part, path, format_name)
        for branches in shape.unions:
            value = self._choose(value, branches, path, format_name)
        if isinstance(value, str) and (shape.types or not (shape.unions or shape.parts)):
            try:
                return self._from_text(value, shape.types, format_name)
            except ValueError as error:
                raise ConversionError(path, str(error)) from None
        return value

    def _from_text(self, text: str, types: frozenset[str], format_name: str) -> Any:
        numeric = "integer" in types or "number" in types
        per_second = _UNIX_TICKS_PER_SECOND.get(format_name)
        if not types or "string" in types:
            if format_name == "date-time" and not _is_date_time(text):
                return as_date_time(text, self._zone)
            if format_name == "date" and not _is_date(text):
                raise ValueError("it must be a real date, written year first, such as 2025-06-11")
            return text
        if self._from_markup:
            text = text.strip(" \t\r\n")
        if "boolean" in types and text in ("true", "false"):
            return text == "true"
        if numeric and per_second and (not _NUMBER.fullmatch(text) or _DAY_IN_DIGITS.fullmatch(text)):
            text = as_unix_time(text, self._zone, per_second)
        if numeric and _INTEGER.fullmatch(text):
            return msgspec.Raw(text)
        if "number" in types and _NUMBER.fullmatch(text) and math.isfinite(float(text)):
            return msgspec.Raw(text)
        if numeric:
            wanted = "a number, such as 7.5" if "number" in types else "a whole number, such as 7"
            raise ValueError(f"it must be {wanted}, with no leading zero, separator or unit")
        if "boolean" in types:
            raise ValueError("it must be true or false")
        raise ValueError(f"it must be of type {' or '.join(sorted(types))}, not text")

    def _as_container(self, value: Any, shape: Shape, path: Path) -> Any:
        """XML and forms cannot tell a list of one from its item, or an empty container from empty text."""
        kinds = shape.types - {"null"}
        if kinds in ({"array"}, {"object"}) and isinstance(value, str) and not value.strip():
            return [] if "array" in kinds else {}
        if kinds != {"array"} or isinstance(value, list) or value is None:
            return value
        if isinstance(value, dict) and all(str(n) in value for n in range(len(value))):
            return [value[str(n)] for n in range(len(value))]
        if isinstance(value, dict) and len(value) == 1 and not value.keys() & shape.item(0).field_names:
            ((name, value),) = value.items()
            self.wrapped_items.add(tuple("*" if step.isdecimal() else step for step in (*path, name)))
        return value if isinstance(value, list) else [value]

    def _choose(self, value: Any, branches: list[Shape], path: Path, format_name: str) -> Any:
        """The value unchanged if a branch accepts it, or else the only conversion that one accepts."""
        given, fitting, mismatched, errors = _encode(value), {}, [], []
        for branch in branches:
            if branch.types == {"null"} and value is not None:
                continue
            try:
                changed = self.apply(value, branch, path, format_name)
            except ConversionError as error:
                errors.append(error)
                continue
            written = _encode(changed)
            if not branch.matches(msgspec.json.decode(written)):
                mismatched.append(changed)
            elif written == given:
                return value
            else:
                fitting[written] = changed
        if len(fitting) > 1:
            raise ConversionError(
                path, "it can be converted in more than one way. Send it in the type that is meant"
            )
        if fitting:
            return fitting.popitem()[1]
        if errors:
            raise max(errors, key=lambda error: len(error.path))
        return mismatched[0] if len(mismatched) == 1 else value  # the validator will say what is wrong
