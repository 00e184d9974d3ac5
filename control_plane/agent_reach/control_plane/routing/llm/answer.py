"""Turns the model's answer, which is untrusted, into a verdict."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

import msgspec

from agent_reach.control_plane.routing.llm.candidates import ToolCandidate
from agent_reach.control_plane.routing.llm.completion import Completion, FunctionCall, LlmError
from agent_reach.control_plane.routing.llm.grounding import check_arguments
from agent_reach.control_plane.routing.llm.prompt import Prompt, unescaped
from agent_reach.control_plane.routing.llm.words import Words, stems_of
from agent_reach.control_plane.routing.text import in_words
from agent_reach.errors import ReachError
from agent_reach.model.limits import check_json_depth
from agent_reach.v1.routing_pb2 import Verdict

MAX_ARGUMENT_BYTES = 64 * 1024
MAX_PROSE_CHARACTERS = 2000

# Decimals, so that a number reaches the agent with the digits that the model wrote.
_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode
_UNPARSED_CALL = re.compile(r"^(?:```\w*\s*)?[\[{]|<[^<>\s]*(?:tool.?call|function|invoke)|\"arguments\"")
_REQUEST_FOR_VALUE = re.compile(
    r"[?？]|\b(?:provide|specify|tell me|let me know|need|missing)\b|请(?:提供|告诉|问)|需要|缺少",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"^\W*none\b|\bno (?:\w+ )?(?:tool|function)|n[o'’]t have (?:the|a|any|access)\b.{0,20}"
    r"(?:abilit|capabilit|tool|function)",
    re.IGNORECASE,
)


def read_verdict(prompt: Prompt, completion: Completion) -> Verdict:
    """Raises `LlmError` for an answer that is neither one call of an offered tool nor a decline."""
    if not completion.tool_calls:
        return _read_prose(prompt, completion.content[:MAX_PROSE_CHARACTERS])
    call = completion.tool_calls[0]
    if not (candidate := prompt.candidates.get(call.name)):
        raise LlmError("it called a tool that it was not offered")
    filling = prompt.fill and candidate.tool_parameters
    arguments = _arguments_of(call)
    for other in completion.tool_calls[1:]:
        if other.name != call.name or (filling and other != call):
            raise LlmError("it made several calls, and one would do only part of what was asked")
    if not filling:
        return Verdict(chosen=candidate.position)
    kept, missing = check_arguments(arguments, candidate, Words(prompt.query, prompt.today))
    payload = unescaped(_encode(kept).decode()).encode()
    return Verdict(chosen=candidate.position, arguments=payload, missing=missing)


def _arguments_of(call: FunctionCall) -> dict[str, Any]:
    if len(call.arguments) > MAX_ARGUMENT_BYTES:
        raise LlmError(f"its arguments are over {MAX_ARGUMENT_BYTES // 1024} KiB")
    try:
        check_json_depth(call.arguments)
        arguments = _decode(call.arguments)
    except (ValueError, ArithmeticError, RecursionError, ReachError):
        arguments = None
    if not isinstance(arguments, dict):
        raise LlmError("its arguments are not a JSON object")
    return arguments


def _read_prose(prompt: Prompt, text: str) -> Verdict:
    """Text is a decline, unless it asks for a required value. Then the caller is asked for that."""
    if _UNPARSED_CALL.search(text):
        raise LlmError("its tool call came as text; switch on tool calling in the model's server")
    if prompt.fill and _REQUEST_FOR_VALUE.search(text) and not _REFUSAL.search(text):
        said = stems_of(text)
        fillable = [candidate for candidate in prompt.candidates.values() if candidate.tool_parameters]
        for candidate in fillable:
            if missing := _asked_for(candidate, said):
                return Verdict(chosen=candidate.position, arguments=b"{}", missing=missing)
        # A question in other terms, or in another language, is taken to be about the best match.
        best = next(iter(prompt.candidates.values()))
        if best.fits and best.tool_parameters and best.parameters.required:
            return Verdict(chosen=best.position, arguments=b"{}", missing=best.parameters.required)
    return Verdict()


def _asked_for(candidate: ToolCandidate, said: set[str]) -> list[str]:
    named = {name: stems_of(in_words(name)) for name in candidate.parameters.required}
    return [name for name, stems in named.items() if stems and stems <= said]
