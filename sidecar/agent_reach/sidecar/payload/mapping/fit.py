"""The steps of mapping, in order: read, rename, fill in, coerce, validate."""

from __future__ import annotations

from typing import Any

import msgspec

from agent_reach.http.message import FORM, JSON, charset_of, media_type
from agent_reach.model.agent import PayloadMapping
from agent_reach.model.limits import MAX_BODY, body_too_large, check_json_depth
from agent_reach.model.text import to_text
from agent_reach.sidecar.payload.field_path import format_path
from agent_reach.sidecar.payload.mapping.coerce import Coercion
from agent_reach.sidecar.payload.mapping.declared import (
    Move,
    after_moves,
    after_renames,
    fill_defaults,
    rename,
)
from agent_reach.sidecar.payload.mapping.markup import from_form, from_xml
from agent_reach.sidecar.payload.mapping.tree import ConversionError, from_json
from agent_reach.sidecar.payload.redact import Paths, redact_body
from agent_reach.sidecar.payload.schemas import Mismatch, Validator, find_mismatch
from agent_reach.sidecar.payload.shape import Shape

_MAX_PATHS_GAINED = 256
_encode = msgspec.json.Encoder().encode


def fit(
    body: bytes, content_type: bytes, validator: Validator | None, mapping: PayloadMapping, redactions: Paths
) -> tuple[bytes, bytes] | Mismatch:
    """The body that the agent gets, redacted, and its content type."""
    shape = Shape.of(validator) if validator else None
    try:
        payload, root, from_markup = _read(body, content_type, shape)
        given = _encode(payload)
        rename(payload, mapping)
        fill_defaults(payload, mapping)
        coercion = Coercion(mapping.timezone, from_markup=from_markup)
        fitted = _encode(payload) if mapping.rename or mapping.defaults else given
        # Only the validator knows every keyword of every draft, so what it takes is not converted.
        converts = validator and (from_markup or find_mismatch(fitted, validator))
        if shape and converts:
            fitted = _encode(coercion.apply(payload, shape))
    except ConversionError as error:
        return Mismatch(format_path(error.path), error.problem)
    except (UnicodeError, LookupError):
        return Mismatch("", "it is not text in the charset that its Content-Type states. Send UTF-8")
    except msgspec.ValidationError as error:
        return Mismatch("", f"it is not valid JSON ({error})")
    except RecursionError:
        return Mismatch("", "it is nested too deeply to be converted. Send it in the schema's own types")
    if len(fitted) > MAX_BODY:
        raise body_too_large()
    check_json_depth(fitted)
    if validator and converts and (mismatch := find_mismatch(fitted, validator)):
        return mismatch
    was_empty = given == b"{}" and b"{" not in body
    result = (fitted, JSON) if fitted != given or from_markup or was_empty else (body, content_type)
    if not redactions:
        return result
    # A rule may name the XML elements that the JSON has no name for.
    redactions = after_renames(after_moves(redactions, [Move((), (root,), ())] if root else []), mapping)
    max_paths = 2 * len(redactions) + _MAX_PATHS_GAINED
    for item in sorted(coercion.wrapped_items, key=len):
        redactions = after_moves(redactions, [Move(item[:-1], item[-1:], ())])
        if len(redactions) > max_paths:
            return Mismatch(
                "", f"a `redact` rule with `*` reaches into over {_MAX_PATHS_GAINED} of its lists. Send JSON"
            )
    return redact_body(*result, redactions)


def _read(body: bytes, content_type: bytes, shape: Shape | None) -> tuple[Any, str, bool]:
    """The payload, the name of an XML root that was dropped, and whether it came from XML or a form."""
    kind, charset = media_type(content_type), charset_of(content_type)
    if kind.endswith((b"/xml", b"+xml")):
        root, payload = from_xml(body.decode(charset) if b"charset" in content_type.lower() else body)
        is_a_field = (
            shape and root in shape.field_names and not (isinstance(payload, dict) and root in payload)
        )
        return ({root: payload}, "", True) if is_a_field else (payload, root, True)
    text = to_text(body, charset)
    # curl calls JSON a form unless it is told otherwise.
    if kind == FORM and not text.lstrip().startswith(("{", "[")):
        return from_form(text, charset), "", True
    check_json_depth(text.encode())
    return from_json(text.strip(" \t\r\n") or "{}"), "", False
