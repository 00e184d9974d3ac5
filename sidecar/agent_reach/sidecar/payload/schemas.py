"""Checks JSON against a capability's schema."""

from __future__ import annotations

import functools
import weakref
from typing import Any, NamedTuple, NoReturn

import jsonschema_rs
import msgspec

from agent_reach.model.agent import Schema
from agent_reach.model.limits import why_unreadable
from agent_reach.model.text import without_bom
from agent_reach.sidecar.payload.field_path import format_path

_decode = msgspec.json.Decoder().decode
_URI = "json-schema:///"  # the library's own default, so that a relative `$ref` means the same everywhere
_DATE_FORMATS = ("date", "date-time")
_DRAFTS_THAT_CHECK_FORMATS = (
    jsonschema_rs.Draft4Validator, jsonschema_rs.Draft6Validator, jsonschema_rs.Draft7Validator,
)  # fmt: skip


class Mismatch(NamedTuple):
    field: str  # a dotted path; empty for the whole value
    problem: str

    def __str__(self) -> str:
        return f"`{self.field}`: {self.problem}" if self.field else self.problem


class Validator:
    def __init__(self, text: bytes, checks_dates: bool) -> None:
        self._arguments = text, checks_dates
        self.schema = _decode(text)
        self.shapes: dict[str, Any] = {}  # filled by `Shape`, as payloads need them
        # Masked, because a message that quotes the value at fault could be huge, or hold a secret.
        self._options: dict[str, Any] = {"retriever": _refuse_to_fetch, "mask": "the value"}
        has_dates = checks_dates and any(f'"format":"{name}"'.encode() in text for name in _DATE_FORMATS)
        if has_dates and jsonschema_rs.validator_cls_for(self.schema) not in _DRAFTS_THAT_CHECK_FORMATS:
            # The other formats stay what the draft makes them: annotations.
            others = set(jsonschema_rs.known_formats(jsonschema_rs.Draft202012)) - set(_DATE_FORMATS)
            self._options |= {"validate_formats": True, "formats": dict.fromkeys(others, lambda _: True)}
        self.for_text = jsonschema_rs.JsonTextValidator(self.schema, **self._options)

    @functools.cached_property
    def for_values(self) -> jsonschema_rs.Validator:
        return jsonschema_rs.validator_for(self.schema, **self._options)

    @functools.cached_property
    def for_errors(self) -> jsonschema_rs.Validator:
        unions: dict[str, Any] = dict.fromkeys(
            ("anyOf", "oneOf"), functools.partial(_Union, weakref.proxy(self))
        )
        return jsonschema_rs.validator_for(self.schema, keywords=unions, **self._options)

    @functools.cached_property
    def _registry(self) -> jsonschema_rs.Registry:
        return jsonschema_rs.Registry([(_URI, self.schema)], retriever=_refuse_to_fetch)

    def compile_at(self, pointer: str) -> jsonschema_rs.Validator:
        return jsonschema_rs.validator_at(_URI, pointer, registry=self._registry, **self._options)

    def __reduce__(self) -> tuple[type[Validator], tuple[bytes, bool]]:
        return Validator, self._arguments


class _Union:
    """Replaces the library's `anyOf` and `oneOf`, whose full list of errors takes exponential time."""

    def __init__(
        self, validator: Validator, _parent: object, branches: list[Any], path: list[str | int]
    ) -> None:
        self._validator, self._count, self._keyword = validator, len(branches), path[-1]
        self._pointer = json_pointer(path)

    @functools.cached_property
    def _branches(self) -> list[jsonschema_rs.Validator]:
        try:
            return [self._validator.compile_at(f"{self._pointer}/{n}") for n in range(self._count)]
        except (ValueError, LookupError, jsonschema_rs.ReferencingError):
            return []  # its path starts at an `$id` of its own

    def validate(self, value: object) -> None:
        matches = sum(branch.is_valid(value) for branch in self._branches)
        if self._branches and (not matches or (matches > 1 and self._keyword == "oneOf")):
            raise ValueError(f"the value matches {matches or 'none'} of the schemas under `{self._keyword}`")


def find_mismatch(text: bytes, validator: Validator) -> Mismatch | None:
    try:
        # The fast path builds no objects. It would accept UTF-16 and UTF-32, so those skip it.
        if 0 not in text[:4] and validator.for_text.is_valid(text):
            return None
    except ValueError:
        pass  # not JSON, or nested right to the mesh's limit, which is one level past the library's
    try:
        value = _decode(without_bom(text))
        if validator.for_values.is_valid(value):
            return None
        validator.for_errors.validate(value)
    except jsonschema_rs.ValidationError as error:
        path = list(error.instance_path)
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Required):
            path.append(error.kind.property)
        elif isinstance(error.kind, jsonschema_rs.ValidationErrorKind.AdditionalProperties):
            path.append(error.kind.unexpected[0])
        return Mismatch(format_path(path), shorten(error.message))
    except (ValueError, RecursionError) as error:
        return Mismatch("", f"it is not valid JSON ({why_unreadable(error)})")
    return Mismatch("", "the value does not match")


def validator_for(schema: Schema | None, *, checks_dates: bool = False) -> Validator | None:
    """Equal schemas share one validator."""
    return _compile(msgspec.json.encode(schema), checks_dates) if schema else None


@functools.lru_cache(maxsize=1024)
def _compile(schema: bytes, checks_dates: bool) -> Validator:
    return Validator(schema, checks_dates)


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError("a `$ref` is never fetched; put the schema under `$defs`")


def json_pointer(path: list[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def shorten(message: str) -> str:
    return message if len(message) <= 400 else f"{message[:150]} … {message[-200:]}"
