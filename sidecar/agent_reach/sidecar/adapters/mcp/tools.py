"""Reads an MCP server's tools as capabilities, and their results as replies."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import jsonschema_rs
import msgspec
from msgspec import Raw

from agent_reach.errors import InvalidPayload, InvalidResponse
from agent_reach.http.message import JSON, TEXT
from agent_reach.model.agent import AgentCapability, Effects, Schema
from agent_reach.model.limits import check_json_depth, why_unreadable
from agent_reach.model.text import to_text
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.payload.schemas import validator_for
from agent_reach.sidecar.protocols import jsonrpc
from agent_reach.sidecar.protocols.mcp import wire

_SERVER_FAILURES = (jsonrpc.INTERNAL_ERROR, -32000, -32001)


class Tool(NamedTuple):
    capability: AgentCapability
    # The arguments that the server also wants as HTTP headers: each header's name, and its path.
    mirrored: dict[str, tuple[str, ...]]


class _ToolEntry(msgspec.Struct, rename="camel"):
    name: str
    title: str | None = None
    description: str | None = None
    input_schema: Any = None
    output_schema: Any = None
    annotations: dict[str, Any] | None = None


class _Result(msgspec.Struct, rename="camel"):
    content: list[Raw] | None = None
    structured_content: Raw = jsonrpc.ABSENT
    is_error: bool | None = None
    result_type: str = "complete"


class _Block(msgspec.Struct):
    type: str
    text: str = ""


def read_tool(listed: bytes) -> Tool:
    """Raises ValueError or `TooLarge` for a tool that cannot be a capability."""
    check_json_depth(b"[[%b]]" % listed)  # as deep as it will lie in the agent's document
    tool = msgspec.json.decode(listed, type=_ToolEntry)
    hints = tool.annotations or {}
    effects: Effects = "unsafe"
    if hints.get("readOnlyHint") is True:
        effects = "read_only"
    elif hints.get("idempotentHint") is True:
        effects = "idempotent"
    mirrored = dict(_take_mirrored(tool.input_schema, ()))
    capability = AgentCapability(
        name=tool.name,
        description=(tool.description or "").strip() or (tool.title or "").strip() or tool.name,
        effects=effects,
        input_schema=_usable(tool.input_schema) or _names_only(tool.input_schema),
        output_schema=_usable(tool.output_schema),
    )
    return Tool(capability, mirrored)


def _take_mirrored(schema: Any, path: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Removes the `x-mcp-header` keywords and yields them. They concern only the last hop."""
    if isinstance(schema, dict):
        if isinstance(header := schema.pop("x-mcp-header", None), str):
            yield header, path
        if isinstance(properties := schema.get("properties"), dict):
            for name, inner in properties.items():
                yield from _take_mirrored(inner, (*path, name))


def _usable(schema: Any) -> Schema | None:
    """The schema, if it compiles. Without one the tool still works, as its server validates too."""
    try:
        return schema if isinstance(schema, dict) and validator_for(schema) else None
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


def _names_only(schema: Any) -> Schema | None:
    """A fallback schema that checks no value, but shows that the tool needs arguments, not words."""
    properties = schema.get("properties") if isinstance(schema, dict) else None
    if not (properties and isinstance(properties, dict)):
        return None
    listed = schema.get("required")
    required = [name for name in properties if isinstance(listed, list) and name in listed]
    return {"type": "object", "properties": {name: {} for name in properties}, "required": required}


def arguments_in(payload: bytes) -> Raw:
    """The payload as a JSON object. It is checked because it is embedded in the request unparsed."""
    try:
        arguments = msgspec.json.decode(to_text(payload) or "{}", type=Raw)
        if memoryview(arguments)[0] == ord("{"):
            return arguments
    except (ValueError, RecursionError):
        pass
    raise InvalidPayload("An MCP tool takes a JSON object. Send its arguments by name.", field="")


def mirrored_headers(tool: Tool, payload: bytes) -> Iterator[tuple[bytes, bytes]]:
    for header, path in tool.mirrored.items():
        value: Any = arguments_in(payload)
        try:
            for step in path:
                value = msgspec.json.decode(value, type=dict[str, Raw])[step]
            value = msgspec.json.decode(value, type=str | int | float | bool)
        except (ValueError, KeyError, RecursionError):
            continue  # an argument that is absent or null has no header
        text = value if isinstance(value, str) else wire.encode(value).decode()
        yield f"mcp-param-{header}".encode(), wire.as_header(text)


def reply_to(answer: wire.Message, agent: str) -> Reply:
    if answer.error:
        server_failed = answer.error.code in _SERVER_FAILURES
        return Reply(500 if server_failed else 400, JSON, wire.encode(answer.error), faulty=server_failed)
    try:
        result = msgspec.json.decode(answer.result, type=_Result)
        content = result.content or []
        only = msgspec.json.decode(content[0], type=_Block) if len(content) == 1 else None
    except (ValueError, RecursionError) as error:
        raise InvalidResponse(
            f"The answer of `{agent}` is not an MCP tool result: {why_unreadable(error)}."
        ) from None
    if result.result_type != "complete":
        raise InvalidResponse(
            f"`{agent}` stopped to ask its client for more, which the mesh cannot give. "
            "Call this tool from an MCP client.",
            outcome="unknown",
        )
    status = 422 if result.is_error else 200
    if (structured := bytes(result.structured_content)) not in (b"", b"null"):
        return Reply(status, JSON, structured)
    if only and only.type == "text":
        return Reply(status, TEXT, only.text.encode())
    return Reply(status, JSON, wire.encode(content))
