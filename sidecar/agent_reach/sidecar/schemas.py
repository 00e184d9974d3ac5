"""Checks JSON against a capability's schema."""

from __future__ import annotations

import codecs
import functools
from typing import NamedTuple, NoReturn

import jsonschema_rs
import msgspec

from agent_reach.errors import InvalidRequest
from agent_reach.model.agent import Agent, Schema

_decode = msgspec.json.Decoder().decode


class Mismatch(NamedTuple):
    field: str  # a dotted path; empty for the whole value
    problem: str

    def __str__(self) -> str:
        return f"`{self.field}`: {self.problem}" if self.field else self.problem


class Validator:
    def __init__(self, schema: bytes) -> None:
        self._schema = schema
        # Masked, because a message that quotes the value at fault could be huge, or hold a secret.
        self.compiled = jsonschema_rs.validator_for(
            _decode(schema), retriever=_refuse_to_fetch, mask="the value"
        )

    def __reduce__(self) -> tuple[type[Validator], tuple[bytes]]:
        return Validator, (self._schema,)


def find_mismatch(text: bytes, validator: Validator) -> Mismatch | None:
    compiled = validator.compiled
    try:
        value = _decode(text.removeprefix(codecs.BOM_UTF8))
        if not compiled.is_valid(value):  # quicker, as it keeps no track of where it is
            compiled.validate(value)
    except jsonschema_rs.ValidationError as error:
        path = list(error.instance_path)
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Required):
            path.append(error.kind.property)
        elif isinstance(error.kind, jsonschema_rs.ValidationErrorKind.AdditionalProperties):
            path.append(error.kind.unexpected[0])
        return Mismatch(".".join(map(str, path))[:300], _shorten(error.message))
    except (ValueError, RecursionError) as error:
        return Mismatch("", f"it is not valid JSON ({error})")
    return None


def validator_for(schema: Schema | None) -> Validator | None:
    """Equal schemas share one validator."""
    return _compile(msgspec.json.encode(schema)) if schema else None


def check_schemas(agent: Agent) -> None:
    declared = {f"schemas.{name}": schema for name, schema in agent.schemas.items()}
    for index, capability in enumerate(agent.capabilities):
        for field in ("input_schema", "output_schema"):
            if isinstance(schema := getattr(capability, field), dict):
                declared[f"capabilities[{index}].{field}"] = schema
    for place, schema in declared.items():
        try:
            validator_for(schema)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            inside = "".join(f".{part}" for part in getattr(error, "instance_path", ()))
            problem = _shorten(getattr(error, "message", str(error)))
            raise InvalidRequest(
                f"`{place}{inside}` is not valid JSON Schema: {problem}.", field=place
            ) from None


@functools.lru_cache(maxsize=1024)
def _compile(schema: bytes) -> Validator:
    return Validator(schema)


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError("a `$ref` is never fetched; put the schema under `$defs`")


def _shorten(message: str) -> str:
    return message if len(message) <= 400 else f"{message[:150]} … {message[-200:]}"
