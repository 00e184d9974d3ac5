"""Removes fields by path. What is kept stays byte for byte, so no number is rounded on the way."""

from __future__ import annotations

import codecs
import functools
import re
from collections.abc import Iterable
from typing import Literal

import msgspec

from agent_reach.errors import InvalidRequest
from agent_reach.http.events import Event, parse_events
from agent_reach.model.limits import check_json_depth

Part = Literal["payload", "result", "context"]
Paths = tuple[tuple[str, ...], ...]

_PARTS = ("payload", "result", "context")
_decode = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw]).decode


@functools.lru_cache(maxsize=256)
def paths_for(rules: tuple[str, ...], part: Part) -> Paths:
    """A rule that starts with a part's name applies to that part, and any other to all three."""
    paths = []
    for rule in rules:
        first, *rest = steps = re.sub(r"^\$\.|\[\*?]", "", rule).split(".")
        if first not in _PARTS or not rest:
            paths.append(tuple(steps))
        elif first == part:
            paths.append(tuple(rest))
    if part == "context":
        paths += [("fields", *path) for path in paths]
    return tuple(paths)


def redact(text: bytes, paths: Paths) -> bytes:
    """`text` without those fields. `*` is any key, and a list stands for each of its items."""
    check_json_depth(text)
    stripped = text.removeprefix(codecs.BOM_UTF8).lstrip()
    if not stripped.startswith((b"{", b"[")):
        return text  # it has no fields
    try:
        return _without(stripped, paths) or text
    except ValueError as error:
        # Other parsers take NaN, or a reply that was cut off, and would find the field.
        if any(path[-1] == "*" or path[-1].encode() in text for path in paths):
            raise InvalidRequest(
                f"The body may hold a field that the policy redacts, and is not valid JSON ({error})."
            ) from None
        return text


def redact_events(events: bytes, paths: Paths) -> bytes:
    cleaned = (Event(redact(event.data, paths), event.name).encode() for event in parse_events(events))
    return b"".join(cleaned) or b":\n\n"


def _without(text: bytes | msgspec.Raw, paths: Iterable[tuple[str, ...]]) -> bytes | None:
    try:
        value = _decode(text)
    except msgspec.ValidationError:
        return None  # a string, number, boolean or null
    if isinstance(value, list):
        return msgspec.json.encode([_cleaned(item, paths) for item in value])
    kept = {}
    for key, member in value.items():
        below = [path[1:] for path in paths if path[0] in (key, "*")]
        if () not in below:
            kept[key] = _cleaned(member, below) if below else member
    return msgspec.json.encode(kept)


def _cleaned(member: msgspec.Raw, paths: Iterable[tuple[str, ...]]) -> msgspec.Raw:
    cleaned = _without(member, paths)
    return member if cleaned is None else msgspec.Raw(cleaned)
