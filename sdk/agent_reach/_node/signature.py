"""Reads a handler's parameters, to give its input schema and to turn a payload into its arguments."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec

from agent_reach._call_context import Call
from agent_reach.errors import InvalidPayload, InvalidRequest
from agent_reach.http.message import is_json
from agent_reach.model.agent import Schema
from agent_reach.model.limits import check_json_depth
from agent_reach.model.text import without_bom
from agent_reach.model.values import codec_for, is_record

_read_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Signature:
    """Each parameter is a member of the payload, unless a lone parameter takes the whole payload."""

    def __init__(self, function: Callable[..., Any], name: str, declared: Schema | None) -> None:
        try:
            self._inspect(function, declared)
        except (TypeError, NameError) as error:
            raise InvalidRequest(
                f"The parameters of `{name}` cannot be read from JSON: {str(error).rstrip('.')}. "
                "Use JSON's types, dataclasses, TypedDicts or pydantic models, defined at module level."
            ) from None

    def _inspect(self, function: Callable[..., Any], declared: Schema | None) -> None:
        parameters = inspect.signature(function).parameters.values()
        hints = _hints(function, {p.name: p.annotation for p in parameters if p.annotation is not p.empty})
        self._positional = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self._call_parameters = [name for name, hint in hints.items() if hint is Call]
        self._takes_others = any(p.kind is p.VAR_KEYWORD for p in parameters)
        named = [
            p
            for p in parameters
            if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name not in self._call_parameters
        ]
        self._whole, self._is_declared = "", declared is not None
        if len(named) == 1 and not self._takes_others:
            name, hint = named[0].name, hints.get(named[0].name, Any)
            if _takes_whole_payload(name, hint, declared):
                self._whole, self._wants_bytes = name, hint is bytes
                schema, self._read = codec_for(hint)
                self.schema = None if hint is bytes else schema or None
                return

        fields = [(p.name, hints.get(p.name, Any), _field(p)) for p in named]
        self.schema, self._read = codec_for(dataclasses.make_dataclass("Arguments", fields, kw_only=True))
        del self.schema["title"]
        self._members = set(self.schema["properties"])
        if not self._takes_others:
            # Otherwise a misspelt option would be silently ignored.
            self.schema["additionalProperties"] = False
        if self._takes_others and not self._members:
            self.schema = {"type": "object"}
        elif self.schema.get("required") == []:
            del self.schema["required"]

    def bind(self, body: bytes, content_type: bytes, call: Call) -> tuple[list[Any], dict[str, Any]]:
        """Raises `InvalidPayload` or `TooLarge`."""
        try:
            if self._whole:
                arguments = {self._whole: self._read_whole(body, content_type)}
            else:
                arguments = self._read_named(_as_json(body))
        except ValueError as error:
            problem, _, place = str(error).partition(" - at `$")
            field = place.strip(".`")
            where = f" at `{field}`" if field else ""
            raise InvalidPayload(f"The payload is invalid{where}: {problem:.300}.", field=field) from None
        for name in self._call_parameters:
            arguments[name] = call
        return [arguments.pop(name) for name in self._positional], arguments

    def _read_whole(self, body: bytes, content_type: bytes) -> Any:
        if self._wants_bytes and not is_json(content_type):
            return body
        if content_type.startswith(b"text/"):
            return self._read(msgspec.json.encode(body.decode()))
        return self._read(_as_json(body))

    def _read_named(self, body: bytes) -> dict[str, Any]:
        arguments: dict[str, Any] = vars(self._read(body))
        if self._takes_others:
            others = (member for member in _read_members(body).items() if member[0] not in self._members)
            return {name: msgspec.json.decode(text) for name, text in others} | arguments
        # A call that bypasses the sidecar has not been checked against the schema.
        unread = not (self._is_declared or "query" in self._members) and b'"query"' in body
        if unread and "query" in _read_members(body):
            raise ValueError("it takes arguments, not words - at `$.query`")
        return arguments


def _as_json(body: bytes) -> bytes:
    check_json_depth(body)
    return without_bom(body) or b"{}"


def _hints(function: Callable[..., Any], annotations: dict[str, Any]) -> dict[str, Any]:
    """Only the parameters' hints, since a return type may name what only a type checker imports."""
    source = inspect.unwrap(getattr(function, "func", function))
    names = getattr(source, "__globals__", None) or vars(inspect.getmodule(source))
    return get_type_hints(SimpleNamespace(__annotations__=annotations), names, include_extras=True)


def _takes_whole_payload(name: str, hint: Any, declared: Schema | None) -> bool:
    if declared is not None and name in declared.get("properties", ()):
        return False
    bare = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    if name == "payload" or is_record(bare):
        return True
    if declared is None or name == "query":
        return False
    return (
        bare is Any
        or (get_origin(bare) or bare) in (dict, Mapping)
        or declared.get("type", "object") != "object"
    )


def _field(parameter: Parameter) -> Any:
    default = parameter.default
    if default is parameter.empty:
        return dataclasses.field()
    if isinstance(default, str | int | float | None) or type(default).__module__ == "pydantic.fields":
        return dataclasses.field(default=default)
    return dataclasses.field(default_factory=lambda: default)
