"""A parsed payload that mapping can change. Numbers stay as they were written, in `msgspec.Raw`."""

from __future__ import annotations

import json
from typing import Any, NoReturn

import msgspec

from agent_reach.sidecar.payload.field_path import Path


class ConversionError(Exception):
    """Why a payload cannot be made to fit, and what to send instead. It never quotes a value."""

    def __init__(self, path: Path, problem: str) -> None:
        self.path, self.problem = path, problem


def from_json(text: str | bytes) -> Any:
    try:
        return json.loads(
            text,
            parse_int=msgspec.Raw,
            parse_float=msgspec.Raw,
            parse_constant=_not_a_number,
            object_pairs_hook=_without_repeats,
        )
    except ValueError as error:
        raise ConversionError(
            (), f"it is not valid JSON ({error}). Send JSON, or XML or a form with its Content-Type"
        ) from None


def _not_a_number(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ConversionError((name,), "it is given twice in one object. Send it once")
        fields[name] = value
    return fields
