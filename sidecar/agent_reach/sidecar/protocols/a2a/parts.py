"""Turns the mesh's payloads and results into A2A parts, and back."""

from __future__ import annotations

import base64

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from agent_reach.errors import InvalidRequest
from agent_reach.http.message import JSON, TEXT, charset_of, is_json, media_type
from agent_reach.model.limits import MAX_BODY, body_too_large
from agent_reach.model.text import to_text
from agent_reach.sidecar.protocols.a2a.numbers import with_integers
from agent_reach.sidecar.protocols.a2a.wire import Part, encode


class _Query(msgspec.Struct, forbid_unknown_fields=True):
    query: str


class _Parts(msgspec.Struct):
    parts: list[Part]


_read_words = msgspec.json.Decoder(_Query | str).decode


def part_of(body: bytes, content_type: bytes) -> Part:
    """A payload as the one part of a message."""
    kind = media_type(content_type)
    try:
        if kind.startswith(b"text/"):
            return Part(text=body.decode(charset_of(content_type)))
        if kind and not is_json(kind):
            return Part(raw=base64.b64encode(body).decode(), media_type=kind.decode())
        text = to_text(body) or "{}"
        try:
            words = _read_words(text)
        except msgspec.ValidationError:
            return Part(data=msgspec.json.decode(text, type=Raw))
        return Part(text=words if isinstance(words, str) else words.query)
    except (ValueError, LookupError, RecursionError) as error:
        raise InvalidRequest(f"The body cannot be read as its content type says: {error}.") from None


def text_of(parts: list[Part]) -> str:
    return "\n".join(part.text for part in parts if part.text)


def take_payload(parts: list[Part]) -> tuple[bytes, list[Part], int | None]:
    """A message's payload, the parts without it, and the slot that it came from.

    This leaves one copy, which validation and redaction see. `put_payload` reverses it.
    """
    others = [index for index, part in enumerate(parts) if part.text is None]
    if len(others) == 1 and (part := parts[slot := others[0]]).data:
        return bytes(part.data), [*parts[:slot], replace(part, data=Raw(b"null")), *parts[slot + 1 :]], slot
    if len(parts) == 1 and not others:
        return encode({"query": parts[0].text}), [replace(parts[0], text="")], 0
    payload = encode({"query": text_of(parts), "parts": parts})
    if len(payload) > MAX_BODY:
        raise body_too_large()
    return payload, [], None


def put_payload(payload: bytes, parts: list[Part], slot: int | None) -> list[Part]:
    if slot is None:
        try:
            return msgspec.json.decode(payload, type=_Parts).parts
        except msgspec.ValidationError:  # a mapping or a redaction has reshaped it
            return [part_of(payload, JSON)]
    content = Part(data=Raw(payload)) if parts[slot].data else part_of(payload, JSON)
    return [*parts[:slot], replace(parts[slot], text=content.text, data=content.data), *parts[slot + 1 :]]


def result_of(groups: list[list[Part]]) -> tuple[bytes, bytes]:
    """The content type and body of a result, from the parts of each artifact."""
    parts = [part for group in groups for part in group]
    if not parts:
        return JSON, b"null"
    if all(part.text is not None for part in parts):
        return TEXT, "\n".join("".join(part.text or "" for part in group) for group in groups).encode()
    values = [value_of(part) for part in parts]
    return JSON, values[0] if len(values) == 1 else b"[%b]" % b",".join(values)


def value_of(part: Part) -> bytes:
    """Text as a JSON string, data as it is, and a file as its part."""
    return with_integers(bytes(part.data)) or encode(part if part.text is None else part.text)
