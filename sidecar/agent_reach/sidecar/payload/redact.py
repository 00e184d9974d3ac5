"""Removes fields by path. What is kept stays byte for byte, so no number is rounded on the way."""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections.abc import Iterator
from typing import Literal
from urllib.parse import quote_plus, unquote_plus, unquote_to_bytes

import msgspec

from agent_reach.errors import InvalidRequest
from agent_reach.http.events import Event, parse_events
from agent_reach.http.message import FORM, charset_of, media_type
from agent_reach.model.limits import MAX_BODY, body_too_large, check_json_depth
from agent_reach.model.text import without_bom
from agent_reach.sidecar.payload.field_path import Path, parse_path

Part = Literal["payload", "result", "context"]
Paths = tuple[Path, ...]

_PARTS = ("payload", "result", "context")
_MAY_HOLD = "The body may hold a field that the policy redacts"
_MCP_BLOCKS = {b'"text"': "text", b'"resource"': "resource"}
_PART_NAME = re.compile(rb"""(?i);\s*+name\*?\s*+=\s*+(?:"|[\w-]++'[\w-]*+')?([^";\r\n]*+)""")
_ESCAPED = re.compile(r"(?<!\\)\\++u([0-9a-fA-F]{4})")
_decode = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw] | str).decode


@functools.lru_cache(maxsize=256)
def paths_for(rules: tuple[str, ...], part: Part) -> Paths:
    """A rule that starts with a part's name applies to that part, and any other to all three."""
    paths = []
    for rule in rules:
        path = parse_path(re.sub(r"\[(\d+)]", r".\1", re.sub(r"^\$\.|\[\*?]", "", rule)))
        if path[0] not in _PARTS or len(path) == 1:
            paths.append(path)
        elif path[0] == part:
            paths.append(path[1:])
    if part == "context":
        paths += [("fields", *path) for path in paths]
    return tuple(paths)


def redact(text: bytes, paths: Paths) -> bytes:
    """`text` without those fields. `*` is any key or item, and a path may also skip over a list."""
    stripped = without_bom(text).lstrip()
    if not stripped.startswith((b"{", b"[", b"<", b'"')):
        return text  # it has no fields
    check_json_depth(stripped)
    try:
        return _remove(stripped, paths) or text
    except (ValueError, RecursionError) as error:
        # Other parsers take XML, NaN, or a reply that was cut off, and would find the field.
        if _may_hold(text, paths):
            raise InvalidRequest(f"{_MAY_HOLD}, and is not valid JSON ({error}).") from None
        return text


def redact_text(text: str, paths: Paths) -> str:
    """Like `redact`, for a string. It stays as it was written unless it names such a field."""
    written = text.encode()
    return redact(written, paths).decode() if _may_hold(written, paths) else text


def redact_body(body: bytes, content_type: bytes, paths: Paths) -> tuple[bytes, bytes]:
    """The body and its content type. A field is found in a form too, and in any declared charset."""
    kind, charset = media_type(content_type), charset_of(content_type)
    if kind.startswith(b"multipart/"):
        if _may_hold(body, paths) or any(
            () in _paths_below_field(n, paths) for n in _PART_NAME.findall(body)
        ):
            raise InvalidRequest(f"{_MAY_HOLD}, and is multipart. Leave the field out, or use JSON.")
        return body, content_type
    sent = body
    if charset.lower() not in ("utf-8", "utf8") and without_bom(body) == body:
        try:
            body, content_type = body.decode(charset).encode(), kind + b"; charset=utf-8"
        except (ValueError, LookupError) as error:
            raise InvalidRequest(f"The body cannot be searched for fields to redact: {error}.") from None
    if (
        0 in sent[:4]
        and 0 in body[:8]
        and _may_hold(sent.decode(json.detect_encoding(sent), "replace").encode(), paths)
    ):
        # Other parsers detect UTF-16 and UTF-32 without a declared charset.
        raise InvalidRequest(f"{_MAY_HOLD}, and is not UTF-8. State its charset in the Content-Type.")
    # curl calls JSON and XML a form unless it is told otherwise.
    if kind == FORM and not without_bom(body).lstrip().startswith((b"{", b"[")):
        body = b"&".join(_kept_fields(body, paths))
    body = redact(body, paths)
    if len(body) > MAX_BODY:  # UTF-8 and a form's escapes may take more room than what was sent
        raise body_too_large()
    return body, content_type


def redact_events(events: bytes, paths: Paths) -> bytes:
    cleaned = (Event(redact(event.data, paths), event.name).encode() for event in parse_events(events))
    return b"".join(cleaned) or b":\n\n"


def _remove(text: bytes | msgspec.Raw, paths: Paths) -> bytes | None:
    try:
        value = _decode(text)
    except msgspec.ValidationError:
        return None  # a number, boolean or null
    if isinstance(value, str):
        held = redact_text(value, paths)
        return None if held == value else msgspec.json.encode(held)
    in_list, kept = isinstance(value, list), {}
    wrapped = _wrapped_member(value) if isinstance(value, dict) else None
    for key, member in (
        value.items() if isinstance(value, dict) else zip(map(str, itertools.count()), value, strict=False)
    ):
        inside = _paths_below(key, paths, skippable=in_list or key == wrapped)
        if () not in inside:
            cleaned = _remove(member, inside) if inside else None
            kept[key] = member if cleaned is None else msgspec.Raw(cleaned)
    return msgspec.json.encode(list(kept.values()) if in_list else kept)


def _wrapped_member(fields: dict[str, msgspec.Raw]) -> str | None:
    """The member that is the real value, if the object is only a protocol's envelope."""
    if len(fields) == 1:
        return "result"  # how the MCP SDK gives what is not an object
    if "outcome" in fields and "reply" in fields:
        return "reply"  # an `agent_error` in a stream
    if "uri" in fields:
        return "text"  # an MCP resource
    return _MCP_BLOCKS.get(bytes(fields.get("type", b"")))


def _paths_below(key: str, paths: Paths, *, skippable: bool) -> Paths:
    """The paths that go on below `key`. An empty one means that the member itself goes."""
    name = _json_name(key)
    below = tuple(path[1:] for path in paths if path[0] == "*" or _json_name(path[0]) == name)
    return tuple({*below, *paths}) if skippable else below


def _json_name(name: str) -> str:
    """Protobuf takes `card_number` and `cardNumber` for one field."""
    if "_" not in name:
        return name
    first, *rest = name.split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


def _kept_fields(form: bytes, paths: Paths) -> Iterator[bytes]:
    for field in form.split(b"&"):
        name, _, value = field.partition(b"=")
        if () not in (inside := _paths_below_field(without_bom(name), paths)):
            given = unquote_to_bytes(value.replace(b"+", b" ")) if inside else b""
            cleaned = redact(given, inside) if given and _may_hold(given, inside) else given
            yield field if cleaned == given else b"%b=%b" % (name, quote_plus(cleaned).encode())


def _paths_below_field(name: bytes, paths: Paths) -> Paths:
    """`_paths_below`, for a form's name such as `cards[0][number]`, `tags[]` or `card.number`."""
    for step in re.split(r"[.\[]", unquote_plus(name.decode(errors="replace")).replace("]", "")):
        paths = _paths_below(step, paths, skippable=not step or step.isdecimal())
        if not paths or () in paths:
            break
    return paths


def _may_hold(text: bytes, paths: Paths) -> bool:
    """Whether a field's name stands where a key, an element or an attribute would."""
    unescaped = _ESCAPED.sub(lambda code: chr(int(code[1], 16)), text.decode(errors="replace"))
    paired = unescaped.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return bool(_as_a_key(paths).search(paired))


@functools.lru_cache(maxsize=256)
def _as_a_key(paths: Paths) -> re.Pattern[str]:
    names = {next((s for s in reversed(path) if s != "*" and not s.isdecimal()), "") for path in paths}
    if "" in names:
        return re.compile("")  # the path has no name to look for
    name = "|".join("_*+" + "_*+".join(map(re.escape, _json_name(one))) + "_*+" for one in names)
    return re.compile(
        rf"""["'“](?:{name})\\*+["'”](?:\s|\\++[nrt])*+:
        | [{{,\n][ \t]*+(?:{name})\s*+:
        | <(?:[\w.-]++:)?(?:{name})[\s/>]
        | [\s:](?:{name})\s*+=\s*+\\*+["']""",
        re.VERBOSE | re.IGNORECASE,
    )
