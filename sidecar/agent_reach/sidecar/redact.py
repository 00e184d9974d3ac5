"""Removes fields by path. What is kept stays byte for byte, so no number is rounded on the way."""

from __future__ import annotations

import codecs
import functools
import itertools
import re
from typing import Literal
from urllib.parse import unquote_plus

import msgspec

from agent_reach.errors import InvalidRequest
from agent_reach.http.events import Event, parse_events
from agent_reach.http.message import FORM, charset_of, media_type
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
        first, *rest = steps = re.sub(r"\[(\d+)]", r".\1", re.sub(r"^\$\.|\[\*?]", "", rule)).split(".")
        if first not in _PARTS or not rest:
            paths.append(tuple(steps))
        elif first == part:
            paths.append(tuple(rest))
    if part == "context":
        paths += [("fields", *path) for path in paths]
    return tuple(paths)


def redact(text: bytes, paths: Paths) -> bytes:
    """`text` without those fields. `*` is any key or item, and a path may also skip over a list."""
    check_json_depth(text)
    stripped = text.removeprefix(codecs.BOM_UTF8).lstrip()
    if not stripped.startswith((b"{", b"[", b"<")):
        return text  # it has no fields
    try:
        return _without(stripped, paths) or text
    except ValueError as error:
        # Other parsers take XML, NaN, or a reply that was cut off, and would find the field.
        if b"\\u" in text or any(path[-1] == "*" or path[-1].encode() in text for path in paths):
            raise InvalidRequest(
                f"The body may hold a field that the policy redacts, and is not valid JSON ({error})."
            ) from None
        return text


def redact_body(body: bytes, content_type: bytes, paths: Paths) -> tuple[bytes, bytes]:
    """The body and its content type. A field is found in a form too, and in any declared charset."""
    charset = charset_of(content_type)
    if charset.lower() not in ("utf-8", "utf8"):
        try:
            body, content_type = body.decode(charset).encode(), media_type(content_type) + b"; charset=utf-8"
        except (ValueError, LookupError) as error:
            raise InvalidRequest(f"The body cannot be searched for fields to redact: {error}.") from None
    # curl calls JSON a form unless it is told otherwise.
    if media_type(content_type) == FORM and not body.lstrip().startswith((b"{", b"[")):
        fields = [
            field
            for field in body.split(b"&")
            if (unquote_plus(field.partition(b"=")[0].decode("latin-1")),) not in paths
        ]
        return b"" if ("*",) in paths else b"&".join(fields), content_type
    return redact(body, paths), content_type


def redact_events(events: bytes, paths: Paths) -> bytes:
    cleaned = (Event(redact(event.data, paths), event.name).encode() for event in parse_events(events))
    return b"".join(cleaned) or b":\n\n"


def _without(text: bytes | msgspec.Raw, paths: Paths) -> bytes | None:
    try:
        value = _decode(text)
    except msgspec.ValidationError:
        return None  # a string, number, boolean or null
    in_list, kept = isinstance(value, list), {}
    for key, member in (
        value.items() if isinstance(value, dict) else zip(map(str, itertools.count()), value, strict=False)
    ):
        below = tuple(path[1:] for path in paths if path[0] in (key, "*"))
        if () not in below:
            inside = tuple({*below, *paths}) if in_list else below
            cleaned = _without(member, inside) if inside else None
            kept[key] = member if cleaned is None else msgspec.Raw(cleaned)
    return msgspec.json.encode(list(kept.values()) if in_list else kept)
