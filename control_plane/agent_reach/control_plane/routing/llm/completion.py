"""Reads the body of an OpenAI-style chat completion, in the forms that vendors give it."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import msgspec

MAX_TOKEN_COUNT = 10**9


class TokenUsage(NamedTuple):
    input_tokens: int = 0
    output_tokens: int = 0


class FunctionCall(NamedTuple):
    name: str
    arguments: bytes
    """Should be a JSON object, but nothing has checked that."""


class Completion(NamedTuple):
    content: str
    """Without the model's thinking."""
    tool_calls: tuple[FunctionCall, ...]
    usage: TokenUsage


class LlmError(Exception):
    """Says why, as a clause. Callers see it, so it quotes neither the endpoint's address nor its reply."""

    def __init__(self, reason: str, usage: TokenUsage | None = None) -> None:
        super().__init__(reason)
        self.usage = usage or TokenUsage()


class _Function(msgspec.Struct):
    name: str
    arguments: msgspec.Raw = msgspec.Raw(b"null")


class _Call(msgspec.Struct):
    function: _Function


class _Part(msgspec.Struct):
    type: str = "text"
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None
    tool_calls: list[_Call] | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Body(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]


class _Billed(msgspec.Struct):
    usage: dict[str, Any] = {}


def read_completion(body: bytes) -> Completion:
    """Raises `LlmError` unless the model finished, and said or called something."""
    usage = _usage_in(body)
    try:
        choice = msgspec.json.decode(body, type=_Body).choices[0]
        calls = tuple(_tool_call(call.function) for call in choice.message.tool_calls or ())
    except (ValueError, RecursionError):
        raise LlmError("its reply is not a chat completion; check `routing.llm.base_url`", usage) from None
    if choice.finish_reason == "length":
        # Some servers close the JSON of a call that was cut off, so even a call that parses is unsafe.
        raise LlmError("it ran out of tokens; raise `routing.llm.max_tokens` or the server's context", usage)
    if choice.finish_reason in ("content_filter", "insufficient_system_resource", "abort", "error"):
        raise LlmError(f"its answer was cut off ({choice.finish_reason})", usage)
    content = _without_thinking(choice.message.content)
    if not content and not calls:
        raise LlmError("its answer was empty", usage)
    return Completion(content, calls, usage)


def _usage_in(body: bytes) -> TokenUsage:
    try:
        reported = msgspec.json.decode(body, type=_Billed).usage
    except (ValueError, RecursionError):
        return TokenUsage()
    counts = (reported.get("prompt_tokens"), reported.get("completion_tokens"))
    return TokenUsage(*(min(max(count, 0), MAX_TOKEN_COUNT) if type(count) is int else 0 for count in counts))


def _tool_call(function: _Function) -> FunctionCall:
    arguments = bytes(function.arguments)
    if arguments.startswith(b'"'):  # the standard is JSON in a string, but some servers give the object
        arguments = msgspec.json.decode(arguments, type=str).encode()
    return FunctionCall(function.name, b"{}" if arguments.strip() in (b"", b"null") else arguments)


def _without_thinking(content: str | list[_Part] | None) -> str:
    if isinstance(content, list):
        content = "".join(part.text for part in content if part.type == "text")
    # The opening tag may be in the prompt's template, and the closing one may never come.
    return (content or "").rpartition("</think>")[2].partition("<think>")[0].strip()
