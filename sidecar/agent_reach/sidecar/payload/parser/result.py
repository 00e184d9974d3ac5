"""Decides what a reply's one result is, and checks it against the output schema."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import NamedTuple

import msgspec

from agent_reach._servers.model.policy import Parser
from agent_reach.http.message import charset_of, is_json
from agent_reach.model.text import to_text
from agent_reach.sidecar.payload.parser.scan import ParseError, Span, scan
from agent_reach.sidecar.payload.schemas import Mismatch, Validator, find_mismatch
from agent_reach.sidecar.payload.shape import Shape

_FIELD = re.compile(r"""["'”]\s*+:|\{\s*+\w++\s*+:""")
_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode
_decode_exactly = msgspec.json.Decoder(float_hook=Decimal).decode
_encode_sorted = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


class Result(NamedTuple):
    json: bytes  # empty if there is none
    mismatch: Mismatch | None


def result_in(body: bytes, content_type: bytes, validator: Validator, settings: Parser) -> Result:
    def checked(json: bytes) -> Result:
        return Result(json, find_mismatch(json, validator) if settings.schema_validation else None)

    if not (body or settings.schema_validation):
        return Result(b"", None)
    wanted = Shape.of(validator).expected_types
    takes_text = "string" in wanted or not wanted
    try:
        text = to_text(body, charset_of(content_type))
        text.encode()  # raises for a lone surrogate, which UTF-7 and the escape codecs can give
        quoted = text.lstrip().startswith('"') and _is_json(text)
        if quoted:
            text = msgspec.json.decode(text)
    except (ValueError, LookupError) as error:
        return Result(b"", Mismatch("", f"it cannot be read as text ({error})"))
    strict, whole = settings.mode == "strict_json", _is_json(text)
    if strict and not (whole or quoted):
        return Result(b"", Mismatch("", "it is not JSON alone, as `parser.mode: strict_json` requires"))

    def as_string(text: str) -> Result:
        return checked(msgspec.json.encode(text))

    if whole and not (quoted and takes_text):
        result = checked(text.strip().encode())
        may_be_text = "string" in wanted and not strict and not is_json(content_type)
        if not (may_be_text and (result.mismatch or wanted <= {"string", "null"})):
            return result
    if takes_text and (wanted or quoted):
        result = as_string(text)
        if not result.mismatch or strict:
            return result
    if strict:
        return Result(b"", Mismatch("", "its text is not JSON alone, as `parser.mode: strict_json` requires"))
    try:
        spans, answer = scan(text)
        found = _only_value(spans, wanted, settings) or (answer if _is_json(answer) else "")
    except ParseError as error:
        return Result(b"", Mismatch("", str(error)))
    if found:
        return checked(found.encode())
    if takes_text or not settings.schema_validation:
        return as_string(answer if wanted and takes_text else text)
    return Result(b"", Mismatch("", "it holds no JSON. Have the agent answer in JSON"))


def _only_value(spans: set[Span], wanted: frozenset[str], settings: Parser) -> str:
    """The one JSON value. The schema is not used to choose, since an example or a draft may match too."""
    values: dict[bytes, str] = {}
    for text, fenced in sorted(spans):
        if not _is_candidate(text, wanted):
            continue
        try:
            values.setdefault(_encode_sorted(_decode_exactly(text)), text)
        except (ValueError, ArithmeticError):
            if _FIELD.search(text) or (text[0] == "[" and (fenced or '"' in text)):
                raise ParseError("it holds JSON that is not valid") from None
            continue
        if fenced and not settings.extract_from_markdown:
            raise ParseError("its JSON is in a code fence, and `parser.extract_from_markdown` is off")
        if len(values) > 1:
            raise ParseError("it holds two different JSON values. Have the agent give only one")
    return next(iter(values.values()), "")


def _is_candidate(text: str, wanted: frozenset[str]) -> bool:
    """Where an object is wanted, `[1]` is a footnote."""
    if not wanted or "{" in text:
        return True
    return "array" in wanted if text[0] == "[" else not wanted <= {"object", "array"}


def _is_json(text: str) -> bool:
    try:
        _check_syntax(text)
    except (ValueError, RecursionError):
        return False
    return True
