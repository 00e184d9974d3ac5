"""Runs one `tools/call` from /mcp through the mesh, and formats its result."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from agent_reach.errors import InvalidPayload, ReachError
from agent_reach.http.events import ERROR_EVENT, Event
from agent_reach.http.message import JSON, Headers
from agent_reach.model.call import ReachReply
from agent_reach.model.duration import Duration
from agent_reach.model.limits import check_json_depth
from agent_reach.sidecar.context.caller import CallOptions
from agent_reach.sidecar.frontends.interface import Mesh
from agent_reach.sidecar.frontends.mcp import fixed_tools
from agent_reach.sidecar.frontends.mcp.catalog import takes_no_object
from agent_reach.sidecar.frontends.parsing import SendBody, payload_of, timeout_in
from agent_reach.sidecar.protocols import jsonrpc
from agent_reach.sidecar.protocols.mcp import wire
from agent_reach.sidecar.routing.target import Target

Result = dict[str, Any]
# Awaited with the values of a stream that arrived together, as text.
Progress = Callable[[list[str]], Awaitable[None]]


class _Text(msgspec.Struct, tag="text"):
    text: str


class _Image(msgspec.Struct, tag="image", rename="camel"):
    data: bytes
    mime_type: str


class _Audio(_Image, tag="audio"):
    pass


class _Located(msgspec.Struct):
    uri: str


class _Resource(msgspec.Struct, tag="resource"):
    resource: _Located


class _Link(_Located, tag="resource_link"):
    name: str


_read_content = msgspec.json.Decoder(list[_Text | _Image | _Audio | _Resource | _Link]).decode


class ToolCall(msgspec.Struct, frozen=True):
    mesh: Mesh
    headers: Headers
    namespace: str
    name: str
    target: Target | None  # the capability that the tool stands for, or None for a fixed tool
    arguments: bytes

    async def run(self, progress: Progress | None) -> Result:
        """A failure is a result too, so that the model can read it and act on it."""
        try:
            if self.target:
                return await self._call_as_tool(self.target, progress)
            if self.name == "call":
                return await self._call(fixed_tools.CALL.from_json(self.arguments), progress)
            caller = self.mesh.callers.identify(self.headers)
            if self.name == "find":
                return _result(await fixed_tools.find(self.mesh, caller, self.arguments, self.namespace))
            return _result(fixed_tools.describe(self.mesh, caller, self.arguments, self.namespace))
        except ReachError as error:
            return _result(error.to_problem()) | {"isError": True}

    async def _call(self, given: fixed_tools.Call, progress: Progress | None) -> Result:
        request = SendBody(
            agent=given.agent or None,
            capability=given.capability or None,
            query=given.query or None,
            payload=given.payload,
            namespace=given.namespace or self.namespace or None,
            timeout=Duration(given.timeout) if given.timeout else None,
            conversation=given.conversation or None,
        )
        key = {b"idempotency-key": given.idempotency_key.encode()} if given.idempotency_key else {}
        reply = await self._send(request, key | self.headers, progress)
        about = {"agent": reply.agent, "capability": reply.capability} | _flags(reply)
        if reply.payload is not None:
            about["payload"] = reply.payload
        if content := _content_in(reply):
            return {"content": [*content, _text(wire.encode(about))], "_meta": _meta(reply)}
        return _result({"result": reply.result} | about) | {"_meta": _meta(reply)}

    async def _call_as_tool(self, target: Target, progress: Progress | None) -> Result:
        check_json_depth(self.arguments)
        payload = Raw(self.arguments)
        if takes_no_object(target):
            payload = msgspec.json.decode(payload, type=dict[str, Raw]).get("payload", jsonrpc.ABSENT)
            if not payload:
                raise InvalidPayload("Give this tool's input as the argument `payload`.", field="payload")
        request = SendBody(
            agent=target.agent,
            capability=target.capability or None,
            namespace=target.namespace,
            payload=payload,
        )
        reply = await self._send(request, self.headers, progress)
        result = {"content": content} if (content := _content_in(reply)) else _result(reply.result)
        if reply.input_required:
            result["content"].append(_text(wire.encode(_flags(reply))))
        return result | {"_meta": _meta(reply)}

    async def _send(self, request: SendBody, headers: Headers, progress: Progress | None) -> ReachReply:
        async def report(events: list[Event]) -> None:
            texts = [event.data.decode(errors="replace") for event in events if event.name != ERROR_EVENT]
            if progress and texts:
                await progress(texts)

        with self.mesh.callers.identify(headers) as caller:
            options = CallOptions(wants_stream=progress is not None)  # every MCP client accepts event streams
            timeout = min(filter(None, (request.timeout, timeout_in(headers))), default=None)
            request = replace(request, timeout=timeout)
            result = await self.mesh.outbound.call(caller, options, request, JSON, payload_of(request))
            return (await result.collected(report)).as_reply()


def _result(value: object) -> Result:
    """Text for the model, and for programs the same as structured content, which must be an object."""
    if isinstance(value, str):
        return {"content": [{"type": "text", "text": value}]}
    text = wire.encode(value)
    if text.startswith(b'"'):
        return _result(msgspec.json.decode(text))
    return {"content": [_text(text)]} | ({"structuredContent": Raw(text)} if text.startswith(b"{") else {})


def _text(json: bytes) -> dict[str, str]:
    return {"type": "text", "text": json.decode()}


def _content_in(reply: ReachReply) -> list[Any]:
    """A result that is a list of MCP content blocks stays one, so that a model sees an image as an image."""
    if isinstance(reply.result, Raw):
        try:
            _read_content(reply.result)
            return msgspec.json.decode(reply.result, type=list[Raw])
        except (ValueError, RecursionError):
            pass
    return []


def _flags(reply: ReachReply) -> Result:
    return {
        name: value
        for name in ("replayed", "conversation", "input_required")
        if (value := getattr(reply, name))
    }


def _meta(reply: ReachReply) -> Result:
    about = msgspec.structs.asdict(reply)
    return {"agent-reach/reply": {k: v for k, v in about.items() if k != "result" and v is not None}}
