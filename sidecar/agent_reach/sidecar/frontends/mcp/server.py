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
from agent_reach.sidecar.protocols.mcp import wire
from agent_reach.sidecar.routing.target import Target

_PAGE = 500
_KEEP_ALIVE_SECONDS = 15
_FIXED_NAMES = [tool["name"] for tool in FIXED_TOOLS]
_MESH_HEADERS = ("idempotency-key", "reach-context", "reach-timeout-ms", "traceparent", "baggage")
# What a caller sees depends on who it is.
_CACHING = {"cacheScope": "private", "ttlMs": 0}


class _Params(msgspec.Struct, rename="camel"):
    """Those of every method that is served."""

    meta: dict[str, Any] = msgspec.field(name="_meta", default_factory=dict)
    name: str = ""
    arguments: Raw = wire.NOTHING
    cursor: str | None = None
    protocol_version: str = ""
    request_id: int | str | None = None


class _Refusal(Exception):
    def __init__(self, status: int, code: int, message: str, data: object = None) -> None:
        self.status = status
        self.fault = wire.Fault(code, message, Raw(wire.encode(data)) if data else wire.NOTHING)


class _Asked:
    """One request, checked."""

    def __init__(self, http: Request, message: wire.Message) -> None:
        self.id, self.method = message.id, message.method
        try:
            self.params = params = msgspec.json.decode(message.params, type=_Params | None) or _Params()
        except (ValueError, RecursionError) as error:
            raise _Refusal(400, wire.INVALID_PARAMS, f"The params are invalid: {error}.") from None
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
            raise _Refusal(400, wire.INVALID_PARAMS, missing)
        agreeing = {
            "MCP-Protocol-Version": version == meta[wire.VERSION_KEY],
            "Mcp-Method": headers.get(b"mcp-method", b"").strip() == self.method.encode(),
            "Mcp-Name": self.method != "tools/call"
            or wire.header_says(headers.get(b"mcp-name", b"").strip(), self.params.name),
        }
        for header in (header for header, agrees in agreeing.items() if not agrees):
            raise _Refusal(400, wire.HEADER_MISMATCH, f"The {header} header must say what the body says.")
        if version != wire.STATELESS:
            versions = {"supported": [wire.STATELESS], "requested": version}
            raise _Refusal(400, wire.UNSUPPORTED_VERSION, "Unsupported protocol version.", versions)

    def answer(self, result: Result) -> bytes:
        if self.stateless:
            meta = result.get("_meta", {}) | {"io.modelcontextprotocol/serverInfo": wire.IDENTITY}
            result = result | {"resultType": "complete", "_meta": meta}
        return wire.framed(id=self.id, result=result)


class _Server:
    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._catalogue = ToolCatalog(mesh.table, mesh.lookup)
        self._running: dict[tuple[bytes, object], asyncio.Task[Result]] = {}

    async def handle(self, http: Request) -> Response:
        message = None
        try:
            message = _read(http.body)
            return await self._dispatch(_Asked(http, message))
        except _Refusal as refusal:
            status, fault = refusal.status, refusal.fault
        except ReachError as error:
            status, fault = (
                200,
                wire.Fault(wire.INVALID_PARAMS, error.detail, Raw(wire.encode(error.to_problem()))),
            )
        if message is None or message.id is UNSET:
            return Response(400, wire.framed(id=None, error=fault))
        return Response(status, wire.framed(id=message.id, error=fault))

    async def _dispatch(self, asked: _Asked) -> Response:
        if asked.id is UNSET or not asked.method:
            running = self._running.get((asked.session, asked.params.request_id))
            if running and asked.method == "notifications/cancelled":
                running.cancel()
            return Response(202, head=b"")
        greeting: Result = {"capabilities": {"tools": {}}}
        if not asked.agent:
            greeting["instructions"] = INSTRUCTIONS
        match asked.method, asked.stateless:
            case "tools/call", _:
                return await self._call(asked)
            case "tools/list", _:
                return Response(200, asked.answer(self._list(asked) | (_CACHING if asked.stateless else {})))
            case "server/discover", True:
                return Response(
                    200, asked.answer(greeting | _CACHING | {"supportedVersions": [wire.STATELESS]})
                )
            case "initialize", False:
                wanted, known = asked.params.protocol_version, wire.HANDSHAKE_VERSIONS
                greeting |= {
                    "protocolVersion": wanted if wanted in known else known[0],
                    "serverInfo": wire.IDENTITY,
                }
                return Response(
                    200, asked.answer(greeting), JSON_HEADER + b"mcp-session-id: %b\r\n" % new_id().encode()
                )
            case "ping", False:
                return Response(200, asked.answer({}))
        # To a client with a session, a 404 would say that the session is gone.
        raise _Refusal(
            404 if asked.stateless else 200,
            wire.METHOD_NOT_FOUND,
            f"There is no method `{asked.method[:100]}` here. This server offers only tools.",
        )

    def _targets(self, asked: _Asked) -> dict[str, Target]:
        if not (asked.namespace or asked.agent):
            return {}
        caller = self._mesh.callers.identify(asked.headers)
        return self._catalogue.targets(caller.namespace, asked.namespace, asked.agent)

    def _list(self, asked: _Asked) -> Result:
        """A cursor is the last name given, so tools that come or go shift no page."""
        after, targets = asked.params.cursor or "", self._targets(asked)
        names = list(itertools.islice((name for name in targets if name > after), _PAGE + 1))
        fixed = [] if after or asked.agent else FIXED_TOOLS
        page = {"tools": [*fixed, *(as_tool(name, targets[name]) for name in names[:_PAGE])]}
        return page | {"nextCursor": names[_PAGE - 1]} if len(names) > _PAGE else page

    async def _call(self, asked: _Asked) -> Response:
        name, fixed, target = asked.params.name, [] if asked.agent else _FIXED_NAMES, None
        if name not in fixed and (target := (targets := self._targets(asked)).get(name)) is None:
            near = suggestion(near_names(name, [*fixed, *targets]))
            raise _Refusal(200, wire.INVALID_PARAMS, f"There is no tool named `{name[:100]}`.{near}")
        arguments = bytes(asked.params.arguments)
        arguments = b"{}" if arguments in (b"", b"null") else arguments
        if not arguments.startswith(b"{"):
            raise _Refusal(200, wire.INVALID_PARAMS, "`arguments` must be an object.")
        call = ToolCall(self._mesh, asked.headers, asked.namespace, name, target, arguments)
        if isinstance(token := asked.params.meta.get("progressToken"), int | str):
            return Response(200, head=EVENT_STREAM_HEADERS, stream=self._with_progress(asked, call, token))
        answer = await self._answer(asked, call, None)
        return Response(200, answer, JSON_HEADER if answer else EVENT_STREAM_HEADERS)

    async def _answer(self, asked: _Asked, call: ToolCall, progress: Progress | None) -> bytes:
        """Empty if the client cancelled it, which gets no answer."""
        if not asked.session:
            return asked.answer(await call.run(progress))
        key = asked.session, asked.id
        self._running[key] = running = asyncio.create_task(call.run(progress))
        try:
            await asyncio.wait([running])
        finally:
            running.cancel()
            self._running.pop(key, None)
        return b"" if running.cancelled() else asked.answer(running.result())

    async def _with_progress(self, asked: _Asked, call: ToolCall, token: int | str) -> AsyncGenerator[bytes]:
        notices: asyncio.Queue[bytes] = asyncio.Queue(1)  # so a slow client holds the agent back
        counter = itertools.count(1)

        def notice_of(text: str) -> bytes:
            params = {"progressToken": token, "progress": next(counter), "message": text}
            return Event(wire.framed(method="notifications/progress", params=params)).encode()

        async def progress(texts: list[str]) -> None:
            await notices.put(b"".join(map(notice_of, texts)))

        answering = asyncio.create_task(self._answer(asked, call, progress))
        notice = asyncio.create_task(notices.get())
        try:
            while notice.done() or not (answering.done() and notices.empty()):
                if notice.done():
                    yield notice.result()
                    notice = asyncio.create_task(notices.get())
                done, _ = await asyncio.wait(
                    [notice, answering], timeout=_KEEP_ALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                if not done:
                    yield KEEP_ALIVE
            if answer := answering.result():
                yield Event(answer).encode()
        finally:
            answering.cancel()
            notice.cancel()


def _read(body: bytes) -> wire.Message:
    try:
        message = wire.decode(to_text(body))
    except msgspec.ValidationError as error:
        raise _Refusal(400, wire.INVALID_REQUEST, f"Send one JSON-RPC message: {error}.") from None
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise _Refusal(400, wire.PARSE_ERROR, f"The body is not valid JSON in UTF-8: {error}.") from None
    if (
        message.jsonrpc != "2.0"
        or message.id is None
        or not (message.method or message.result or message.error)
    ):
        raise _Refusal(
            400, wire.INVALID_REQUEST, "Send a JSON-RPC 2.0 message with a method, and no null id."
        )
    return message


_server_of = functools.lru_cache(maxsize=1)(_Server)


async def handle(mesh: Mesh, http: Request) -> Response:
    return await _server_of(mesh).handle(http)
