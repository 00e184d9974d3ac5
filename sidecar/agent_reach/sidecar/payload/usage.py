"""Reads the tokens that an agent says it used."""

from __future__ import annotations

import re
from typing import Annotated

import msgspec

Tokens = Annotated[int, msgspec.Meta(ge=0, le=10**15)] | None

_HEADER = re.compile(rb"\b(in|out)\s*=\s*(\d{1,15})")


class _Usage(msgspec.Struct):
    input_tokens: Tokens = None
    output_tokens: Tokens = None
    prompt_tokens: Tokens = None
    completion_tokens: Tokens = None


class _Body(msgspec.Struct):
    usage: _Usage


_decode = msgspec.json.Decoder(_Body, strict=False).decode


def usage_in_header(value: bytes) -> tuple[int, int]:
    counts = dict(_HEADER.findall(value.lower()))
    return int(counts.get(b"in", 0)), int(counts.get(b"out", 0))


def usage_in_json(text: bytes) -> tuple[int, int] | None:
    """Input and output tokens. None where `usage` is absent, or means something else to this agent."""
    if text.rfind(b'"usage"') < 0:  # several times as quick as `in` on a long text
        return None
    try:
        usage = _decode(text).usage
    except (ValueError, RecursionError):
        return None
    return usage.input_tokens or usage.prompt_tokens or 0, usage.output_tokens or usage.completion_tokens or 0
