"""Reads and writes documents, with errors that name the field at fault."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import inspect

from agent_reach.errors import InvalidRequest, TooLarge
from agent_reach.model.duration import Duration
from agent_reach.model.limits import check_json_depth, has_more_values
from agent_reach.model.names import near_names, suggestion
from agent_reach.model.text import without_bom

T = TypeVar("T")
D = TypeVar("D", bound="Document")

_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)


class Document(msgspec.Struct, forbid_unknown_fields=True, kw_only=True, frozen=True):
    """A document that people write. An unknown key is most likely a typo, so it is refused."""


def _encode_custom(value: Any) -> Any:
    if isinstance(value, Duration):
        return str(value)
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


def _decode_custom(kind: type, value: Any) -> Any:
    if kind is Duration:
        return Duration.parse(value)
    raise NotImplementedError(kind)


to_json: Callable[[Any], bytes] = msgspec.json.Encoder(enc_hook=_encode_custom).encode


def only_if_set(document: D, *names: str) -> D:
    """Returns a copy that omits each of `names` when encoded, if it has its default value.

    Readers refuse unknown keys, and pods are upgraded one by one, so a new key is sent only when it is used.
    """
    defaults = {name: _default_of(type(document), name) for name in names}
    unset = {name: msgspec.UNSET for name in names if getattr(document, name) == defaults[name]}
    return msgspec.structs.replace(document, **unset)


@functools.cache
def _default_of(kind: type[Document], name: str) -> object:
    [field] = (field for field in msgspec.structs.fields(kind) if field.name == name)
    return field.default_factory() if callable(field.default_factory) else field.default


def to_builtins(value: Any) -> Any:
    """Plain dicts and lists, as JSON would hold them."""
    return msgspec.json.decode(to_json(value))


def json_schema_components(*kinds: Any, ref_template: str = "#/$defs/{name}") -> dict[str, Any]:
    def describe_duration(_: type) -> dict[str, Any]:
        return {"title": "Duration", "type": ["string", "number"]}

    return msgspec.json.schema_components(kinds, schema_hook=describe_duration, ref_template=ref_template)[1]


class Reader(Generic[T]):
    """Reads one kind of document, and raises `InvalidRequest` or `TooLarge` for a bad one."""

    def __init__(self, kind: type[T], noun: str, *, wrapping: int = 0, max_values: int = 0) -> None:
        self._kind, self._noun, self._wrapping, self._max_values = kind, noun, wrapping, max_values
        self._decode = msgspec.json.Decoder(kind, dec_hook=_decode_custom).decode

    def from_json(self, text: bytes) -> T:
        check_json_depth(text, wrapping=self._wrapping)
        if self._max_values and has_more_values(text, self._max_values):
            raise TooLarge(
                f"The {self._noun} is over the limit of {self._max_values:,} values, "
                "counted by its commas and opening brackets. Split it into several."
            )
        try:
            return self._decode(without_bom(text))
        except msgspec.ValidationError as error:
            raise self._explain(error) from None
        except ValueError as error:
            raise InvalidRequest(f"The {self._noun} is not valid JSON in UTF-8: {error}.") from None

    def from_builtins(self, value: Any) -> T:
        try:
            return self.from_json(to_json(value))
        except TypeError as error:
            raise InvalidRequest(f"The {self._noun} is invalid: {error}.") from None

    def _explain(self, error: msgspec.ValidationError) -> InvalidRequest:
        problem, _, place = str(error).partition(" - at `$")
        field, hint = place.strip(".`"), ""
        if unknown := _UNKNOWN_FIELD.fullmatch(problem):
            known = _keys_at(inspect.type_info(self._kind), re.findall(r"\w+", re.sub(r"\[.*?]", "", field)))
            hint = suggestion(near_names(unknown[1], known)[:1]) or f" The keys are: {', '.join(known)}."
            problem, field = "unknown key", f"{field}.{unknown[1][:200]}".lstrip(".")
        elif problem in ("Expected `str`, got `int`", "Expected `str`, got `float`"):
            hint = " Put it in quotes."
        where = f" at `{field}`" if field else ""
        return InvalidRequest(f"The {self._noun} is invalid{where}: {problem}.{hint}", field=field)


def _keys_at(kind: inspect.Type, path: list[str]) -> list[str]:
    match kind:
        case inspect.Metadata(type=inner) | inspect.CollectionType(item_type=inner):
            return _keys_at(inner, path)
        case inspect.DictType(value_type=inner):
            return _keys_at(inner, path)
        case inspect.UnionType(types=options):
            return [key for option in options for key in _keys_at(option, path)]
        case inspect.StructType(fields=fields) if path:
            return [key for f in fields if f.encode_name == path[0] for key in _keys_at(f.type, path[1:])]
        case inspect.StructType(fields=fields):
            return [f.encode_name for f in fields]
    return []
