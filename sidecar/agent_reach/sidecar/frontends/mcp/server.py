"""The mesh as an MCP server, in both generations of the protocol.

Nothing is kept for a session. Its id only tells one client's request ids from another's, so a client
carries on through a restart of the sidecar.
"""

from __future__ import annotations

import asyncio
import functools
import itertools
from collections.abc import AsyncGenerator
from typing import Any

import msgspec
from msgspec import UNSET, Raw

from agent_reach.errors import ReachError
from agent_reach.http.events import KEEP_ALIVE, Event
from agent_reach.http.message import EVENT_STREAM_HEADERS, JSON_HEADER, Headers, Request, Response
from agent_reach.model.limits import too_deep
from agent_reach.model.names import near_names, suggestion
from agent_reach.model.text import to_text
from agent_reach.sidecar.base.ids import new_id
from agent_reach.sidecar.frontends.interface import Mesh
from agent_reach.sidecar.frontends.mcp.catalog import ToolCatalog, as_tool
from agent_reach.sidecar.frontends.mcp.fixed_tools import FIXED_TOOLS, INSTRUCTIONS
from agent_reach.sidecar.frontends.mcp.tool_calls import Progress, Result, ToolCall
from agent_reach.sidecar.frontends.parsing import query_parameters
from agent_reach.sidecar.protocols import jsonrpc
from agent_reach.sidecar.protocols.mcp import wire
from agent_reach.sidecar.routing.target import Target

_PAGE = 500
_KEEP_ALIVE_SECONDS = 15
_FIXED_NAMES = [tool["name"] for tool in FIXED_TOOLS]
_MESH_HEADERS = ("idempotency-key", "reach-context", "reach-timeout-ms", "traceparent", "baggage")
# What a caller sees depends on who it is.
_CACHING = {"cacheScope": "private", "ttlMs": 0}


class _Params(msgspec.Struct, rename="camel"):
    """The parameters of every method that is served."""

    meta: dict[str, Any] = msgspec.field(name="_meta", default_factory=dict)
    name: str = ""
    arguments: Raw = jsonrpc.ABSENT
    cursor: str | None = None
    protocol_version: str = ""
    request_id: int | str | None = None


class _RpcError(Exception):
    def __init__(self, status: int, code: int, message: str, data: object = None) -> None:
        self.status = status
        self.fault = jsonrpc.ErrorObject(code, message, Raw(wire.encode(data)) if data else jsonrpc.ABSENT)


class _Request:
    """A JSON-RPC request whose envelope has been checked."""

    def __init__(self, http: Request, message: wire.Message) -> None:
        self.id, self.method = message.id, message.method
        try:
            self.params = params = msgspec.json.decode(message.params, type=_Params | None) or _Params()
        except (ValueError, RecursionError) as error:
            raise _RpcError(400, jsonrpc.INVALID_PARAMS, f"The params are invalid: {error}.") from None
        view = query_parameters(http.target, "namespace", "agent")
        self.namespace, self.agent = view.get("namespace", "").strip("/"), view.get("agent", "")
        self.session = http.headers.get(b"mcp-session-id", b"")
        in_meta = {name: params.meta.get(name) for name in _MESH_HEADERS}
        self.headers = http.headers | {
            k.encode(): str(v).encode() for k, v in in_meta.items() if v is not None
        }
        version = http.headers.get(b"mcp-protocol-version", b"").strip().decode("latin-1")
        self.stateless = wire.VERSION_KEY in params.meta or version not in ("", *wire.HANDSHAKE_VERSIONS)
        if self.stateless and self.id is not UNSET:
            self._check_envelope(http.headers, version)

    def _check_envelope(self, headers: Headers, version: str) -> None:
        meta = self.params.meta
        if not (wire.VERSION_KEY in meta and wire.CAPABILITIES_KEY in meta):
            missing = f"`_meta` needs {wire.VERSION_KEY} and {wire.CAPABILITIES_KEY}."
            raise _RpcError(400, jsonrpc.INVALID_PARAMS, missing)
        agreeing = {
            "MCP-Protocol-Version": version == meta[wire.VERSION_KEY],
            "Mcp-Method": headers.get(b"mcp-method", b"").strip() == self.method.encode(),
            "Mcp-Name": self.method != "tools/call"
            or wire.header_says(headers.get(b"mcp-name", b"").strip(), self.params.name),
        }
        for header in (header for header, agrees in agreeing.items() if not agrees):
            raise _RpcError(400, wire.HEADER_MISMATCH, f"The {header} header must say what the body says.")
        if version != wire.STATELESS:
            versions = {"supported": [wire.STATELESS], "requested": version}
            raise _RpcError(400, wire.UNSUPPORTED_VERSION, "Unsupported protocol version.", versions)

    def answer(self, result: Result) -> bytes:
        if self.stateless:
            meta = result.get("_meta", {}) | {"io.modelcontextprotocol/serverInfo": wire.IDENTITY}
            result = result | {"resultType": "complete", "_meta": meta}
        return jsonrpc.framed(id=self.id, result=result)


class _Server:
    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._catalog = ToolCatalog(mesh.table, mesh.lookup)
        self._running: dict[tuple[bytes, object], asyncio.Task[Result]] = {}

    async def handle(self, http: Request) -> Response:
        message = None
        try:
            message = _read(http.body)
            return await self._dispatch(_Request(http, message))
        except _RpcError as error:
            status, fault = error.status, error.fault
        except ReachError as error:
            problem = Raw(wire.encode(error.to_problem()))
            status, fault = 200, jsonrpc.ErrorObject(jsonrpc.INVALID_PARAMS, error.detail, problem)
        if message is None or message.id is UNSET:
            return Response(400, jsonrpc.framed(id=None, error=fault))
        return Response(status, jsonrpc.framed(id=message.id, error=fault))

    async def _dispatch(self, request: _Request) -> Response:
        if request.id is UNSET or not request.method:
            running = self._running.get((request.session, request.params.request_id))
            if running and request.method == "notifications/cancelled":
                running.cancel()
            return Response(202, head=b"")
        info: Result = {"capabilities": {"tools": {}}}
        if not request.agent:
            info["instructions"] = INSTRUCTIONS
        head = JSON_HEADER
        match request.method, request.stateless:
            case "tools/call", _:
                return await self._call(request)
            case "tools/list", _:
                result = self._list(request) | (_CACHING if request.stateless else {})
            case "server/discover", True:
                result = info | _CACHING | {"supportedVersions": [wire.STATELESS]}
            case "initialize", False:
                wanted, known = request.params.protocol_version, wire.HANDSHAKE_VERSIONS
                version = wanted if wanted in known else known[0]
                result = info | {"protocolVersion": version, "serverInfo": wire.IDENTITY}
                head += b"mcp-session-id: %b\r\n" % new_id().encode()
            case "ping", False:
                result = {}
            case _:
                # To a client with a session, a 404 would say that the session is gone.
                text = f"There is no method `{request.method[:100]}` here. This server offers only tools."
                raise _RpcError(404 if request.stateless else 200, jsonrpc.METHOD_NOT_FOUND, text)
        return Response(200, request.answer(result), head)

    def _targets(self, request: _Request) -> dict[str, Target]:
        if not (request.namespace or request.agent):
            return {}
        caller = self._mesh.callers.identify(request.headers)
        return self._catalog.targets(caller.namespace, request.namespace, request.agent)

    def _list(self, request: _Request) -> Result:
        """A cursor is the last name given, so tools that come or go shift no page."""
        after, targets = request.params.cursor or "", self._targets(request)
        names = list(itertools.islice((name for name in targets if name > after), _PAGE + 1))
        fixed = [] if after or request.agent else FIXED_TOOLS
        page = {"tools": [*fixed, *(as_tool(name, targets[name]) for name in names[:_PAGE])]}
        return page | {"nextCursor": names[_PAGE - 1]} if len(names) > _PAGE else page

    async def _call(self, request: _Request) -> Response:
        name, fixed, target = request.params.name, [] if request.agent else _FIXED_NAMES, None
        if name not in fixed and (target := (targets := self._targets(request)).get(name)) is None:
            near = suggestion(near_names(name, [*fixed, *targets]))
            raise _RpcError(200, jsonrpc.INVALID_PARAMS, f"There is no tool named `{name[:100]}`.{near}")
        arguments = bytes(request.params.arguments)
        arguments = b"{}" if arguments in (b"", b"null") else arguments
        if not arguments.startswith(b"{"):
            raise _RpcError(200, jsonrpc.INVALID_PARAMS, "`arguments` must be an object.")
        call = ToolCall(self._mesh, request.headers, request.namespace, name, target, arguments)
        if isinstance(token := request.params.meta.get("progressToken"), int | str):
            return Response(200, head=EVENT_STREAM_HEADERS, stream=self._with_progress(request, call, token))
        answer = await self._answer(request, call, None)
        return Response(200, answer, JSON_HEADER if answer else EVENT_STREAM_HEADERS)

    async def _answer(self, request: _Request, call: ToolCall, progress: Progress | None) -> bytes:
        """Empty if the client cancelled it, which gets no answer."""
        if not request.session:
            return request.answer(await call.run(progress))
        key = request.session, request.id
        self._running[key] = running = asyncio.create_task(call.run(progress))
        try:
            await asyncio.wait([running])
        finally:
            running.cancel()
            self._running.pop(key, None)
        return b"" if running.cancelled() else request.answer(running.result())

    async def _with_progress(
        self, request: _Request, call: ToolCall, token: int | str
    ) -> AsyncGenerator[bytes]:
        queue: asyncio.Queue[bytes] = asyncio.Queue(1)  # so a slow client holds the agent back
        counter = itertools.count(1)

        def notification(text: str) -> bytes:
            params = {"progressToken": token, "progress": next(counter), "message": text}
            return Event(jsonrpc.framed(method="notifications/progress", params=params)).encode()

        async def progress(texts: list[str]) -> None:
            await queue.put(b"".join(map(notification, texts)))

        answering = asyncio.create_task(self._answer(request, call, progress))
        queued = asyncio.create_task(queue.get())
        try:
            while queued.done() or not (answering.done() and queue.empty()):
                if queued.done():
                    yield queued.result()
                    queued = asyncio.create_task(queue.get())
                done, _ = await asyncio.wait(
                    [queued, answering], timeout=_KEEP_ALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                if not done:
                    yield KEEP_ALIVE
            if answer := answering.result():
                yield Event(answer).encode()
        finally:
            answering.cancel()
            queued.cancel()


def _read(body: bytes) -> wire.Message:
    try:
        message = wire.decode(to_text(body))
    except msgspec.ValidationError as error:
        raise _RpcError(400, jsonrpc.INVALID_REQUEST, f"Send one JSON-RPC message: {error}.") from None
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise _RpcError(400, jsonrpc.PARSE_ERROR, f"The body is not valid JSON in UTF-8: {error}.") from None
    if (
        message.jsonrpc != "2.0"
        or message.id is None
        or not (message.method or message.result or message.error)
    ):
        raise _RpcError(
            400, jsonrpc.INVALID_REQUEST, "Send a JSON-RPC 2.0 message with a method, and no null id."
        )
    return message


_server_of = functools.lru_cache(maxsize=1)(_Server)


async def handle(mesh: Mesh, http: Request) -> Response:
    return await _server_of(mesh).handle(http)
