"""The MCP client for any transport: it negotiates a version, lists tools, calls and cancels."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, TypeVar

import msgspec
from msgspec import UNSET, Raw

from agent_reach._servers.model.discovered import description_from
from agent_reach.errors import ReachError, TooLarge, Unavailable, Unreachable
from agent_reach.model.agent import Agent, AgentCapability
from agent_reach.model.limits import MAX_CAPABILITIES
from agent_reach.sidecar.adapters.base import Adapter
from agent_reach.sidecar.adapters.mcp.tools import Tool, arguments_in, read_tool, reply_to
from agent_reach.sidecar.base.config import Config
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.protocols import jsonrpc
from agent_reach.sidecar.protocols.mcp import wire

log = logging.getLogger(__name__)

T = TypeVar("T")

_RPC_SECONDS = 30  # a command may have to install itself first
_MAX_PAGES = MAX_CAPABILITIES
_SERVER_INFO_KEY = "io.modelcontextprotocol/serverInfo"
_STATELESS_META = {
    wire.VERSION_KEY: wire.STATELESS,
    wire.CAPABILITIES_KEY: {},
    "io.modelcontextprotocol/clientInfo": wire.IDENTITY,
}


class Session:
    """The result of negotiation. In the stateless version, the server keeps none of it."""

    def __init__(self, version: str = "") -> None:
        self.version = version
        self.id = b""
        self.description = ""
        self.announces_changes = False
        self.listening = False
        self.lost = False

    @property
    def stateless(self) -> bool:
        return self.version == wire.STATELESS


class RpcRequest(NamedTuple):
    id: int
    method: str
    body: bytes


class SessionLost(Exception):
    """The session is lost, and the request provably did not reach a tool."""


class _ToolsCapability(msgspec.Struct, rename="camel"):
    list_changed: bool | None = None


class _Capabilities(msgspec.Struct):
    tools: _ToolsCapability | None = None


class _ServerInfo(msgspec.Struct, rename="camel"):
    capabilities: _Capabilities
    protocol_version: str = ""
    supported_versions: list[str] = []
    # Of any type, since a malformed description must not make the server unusable.
    instructions: Any = None
    server_info: Any = None
    meta: Any = msgspec.field(name="_meta", default=None)

    def description(self) -> str:
        stateless = self.meta.get(_SERVER_INFO_KEY) if isinstance(self.meta, dict) else None
        info = next((one for one in (self.server_info, stateless) if isinstance(one, dict)), {})
        return description_from(info.get("description"), info.get("title"), self.instructions)


class _ToolsPage(msgspec.Struct, rename="camel"):
    tools: list[Raw]
    next_cursor: str | None = None


class McpAdapter(Adapter):
    discovers = True
    stateless_first: ClassVar[bool]

    def __init__(self, agent: Agent, config: Config) -> None:
        super().__init__(agent, config)
        self.tools: dict[str, Tool] = {}
        self.session: Session | None = None
        self._opening: asyncio.Task[Session] | None = None
        self._ids = itertools.count(1)
        self._tool_cache: dict[bytes, Tool] = {}  # so that an unchanged list costs little
        self._skipped = 0

    @abstractmethod
    async def request(
        self, session: Session, sent: RpcRequest, inbound: InboundCall | None
    ) -> wire.Message | Reply:
        """The answer, or a failure that is not in MCP's terms. `inbound` is given for a tool call."""

    @abstractmethod
    async def send(self, session: Session, method: str, body: bytes) -> None:
        """Sends a message that has no answer."""

    @abstractmethod
    async def listen(self, session: Session) -> None:
        """Subscribes to changes of the tool list, which then go to `on_message`."""

    async def deliver(self, inbound: InboundCall) -> Reply:
        params = {"name": inbound.call.capability, "arguments": arguments_in(inbound.call.body)}
        for _ in range(2):
            try:
                session = await self.current_session()
            except Unreachable as error:
                raise Unavailable(error.detail) from None
            sent = self.new_request(session, "tools/call", params, inbound.headers())
            with contextlib.suppress(SessionLost):
                answer = await self.request(session, sent, inbound)
                return answer if isinstance(answer, Reply) else reply_to(answer, self.agent.name)
        raise Unavailable(f"`{self.agent.name}` lost two MCP sessions in a row. Check its log.")

    async def discover(self) -> list[AgentCapability]:
        try:
            await self._watch_tools(await self.current_session())
        except Unreachable:
            if not (self.session and self.session.lost):
                raise
            await self._watch_tools(await self.current_session())
        return [tool.capability for tool in self.tools.values()]

    async def describe(self) -> str:
        return (await self.current_session()).description

    async def _watch_tools(self, session: Session) -> None:
        if session.announces_changes and not session.listening:
            await self.listen(session)  # first, so that no change falls between the two
        await self.list_tools(session)

    async def list_tools(self, session: Session) -> None:
        tools: dict[str, Tool] = {}
        read: dict[bytes, Tool] = {}
        cursors: list[str] = []
        listed = 0
        while True:
            page = await self._control_rpc(
                session, "tools/list", {"cursor": cursors[-1]} if cursors else {}, _ToolsPage
            )
            listed += len(page.tools)
            if listed > MAX_CAPABILITIES or len(cursors) > _MAX_PAGES:
                raise TooLarge(
                    f"`{self.agent.name}` lists more than {MAX_CAPABILITIES:,} tools. "
                    "Name the ones to offer under `capabilities`."
                )
            for entry in map(bytes, page.tools):
                with contextlib.suppress(ValueError, TooLarge):
                    read[entry] = tool = self._tool_cache.get(entry) or read_tool(entry)
                    tools.setdefault(tool.capability.name, tool)
            if not page.next_cursor or page.next_cursor in cursors:
                break
            cursors.append(page.next_cursor)
        if (skipped := listed - len(tools)) and skipped != self._skipped:
            log.warning("Leaving out %d malformed or repeated tools of `%s`", skipped, self.agent.name)
        self.tools, self._tool_cache, self._skipped = dict(sorted(tools.items())), read, skipped

    async def current_session(self) -> Session:
        """The session, reopened if it was lost. Calls share one attempt, which none of them can cancel."""
        if self.session and not self.session.lost:
            return self.session
        if self._opening is None or self._opening.done():
            self._opening = self.in_background(self._open())
        return await asyncio.shield(self._opening)

    async def _open(self) -> Session:
        self.session = await self.negotiate()
        return self.session

    async def negotiate(self) -> Session:
        """Raises `Unreachable` if the server speaks neither generation of the protocol."""
        first, second = (self._discover_server, self._initialize)[:: 1 if self.stateless_first else -1]
        try:
            return await first()
        except _Rejected:
            return await second()

    async def _discover_server(self) -> Session:
        session = Session(wire.STATELESS)
        server = await self._control_rpc(session, "server/discover", {}, _ServerInfo)
        if wire.STATELESS not in server.supported_versions:
            raise self._rejected("server/discover", f"it lacks version {wire.STATELESS}")
        return _with_server_info(session, server)

    async def _initialize(self) -> Session:
        session = Session()
        params = {
            "protocolVersion": wire.HANDSHAKE_VERSIONS[0],
            "capabilities": {},
            "clientInfo": wire.IDENTITY,
        }
        server = await self._control_rpc(session, "initialize", params, _ServerInfo)
        if server.protocol_version not in wire.HANDSHAKE_VERSIONS:
            raise self._rejected("initialize", f"it wants version {server.protocol_version!r:.40}")
        session.version = server.protocol_version
        await self.notify(session, "notifications/initialized", {})
        return _with_server_info(session, server)

    async def _control_rpc(self, session: Session, method: str, params: dict[str, Any], kind: type[T]) -> T:
        """Sends a request that runs no tool, and decodes its result."""
        try:
            async with asyncio.timeout(_RPC_SECONDS):
                answer = await self.request(session, self.new_request(session, method, params), None)
        except TimeoutError:
            raise Unreachable(
                f"`{self.agent.name}` did not answer {method} within {_RPC_SECONDS}s. Check its log."
            ) from None
        except SessionLost:
            raise self._rejected(method, "it lost the session") from None
        except ReachError as error:
            raise Unreachable(error.detail) from None
        if isinstance(answer, Reply):
            raise self._rejected(method, f"status {answer.status}")
        if answer.error:
            raise self._rejected(method, f"error {answer.error.code}, {answer.error.message!r:.200}")
        try:
            return msgspec.json.decode(answer.result, type=kind)
        except (ValueError, RecursionError) as error:
            raise self._rejected(method, str(error)) from None

    def _rejected(self, method: str, reason: str) -> _Rejected:
        return _Rejected(
            f"`{self.agent.name}` did not answer {method} as an MCP server does ({reason}). "
            "Check its `endpoint` and `credential`."
        )

    def new_request(
        self, session: Session, method: str, params: dict[str, Any], meta: dict[str, str] | None = None
    ) -> RpcRequest:
        request_id = next(self._ids)
        if members := (meta or {}) | (_STATELESS_META if session.stateless else {}):
            params = params | {"_meta": members}
        return RpcRequest(request_id, method, jsonrpc.framed(id=request_id, method=method, params=params))

    def subscription(self, session: Session) -> RpcRequest:
        return self.new_request(
            session, "subscriptions/listen", {"notifications": {"toolsListChanged": True}}
        )

    async def notify(self, session: Session, method: str, params: dict[str, Any]) -> None:
        await self.send(session, method, jsonrpc.framed(method=method, params=params))

    def cancel(self, session: Session, sent: RpcRequest) -> None:
        if sent.method != "initialize":
            self.in_background(self.notify(session, "notifications/cancelled", {"requestId": sent.id}))

    def on_message(self, session: Session, message: wire.Message) -> None:
        """Handles a server's notification or request. Requests are answered, so that no tool hangs."""
        if message.method == "notifications/tools/list_changed":
            self.offer_changed.set()
        elif message.method and message.id is not UNSET:
            error = jsonrpc.ErrorObject(jsonrpc.METHOD_NOT_FOUND, "This client offers no capabilities.")
            answer: dict[str, object] = {"result": {}} if message.method == "ping" else {"error": error}
            self.in_background(self.send(session, "", jsonrpc.framed(id=message.id, **answer)))

    async def aclose(self) -> None:
        for task in self.background_tasks:
            task.cancel()
        await asyncio.gather(*self.background_tasks, return_exceptions=True)
        await super().aclose()


class _Rejected(Unreachable):
    """The server was reached, and rejected the request."""


def _with_server_info(session: Session, server: _ServerInfo) -> Session:
    tools = server.capabilities.tools
    session.announces_changes = bool(tools and tools.list_changed)
    session.description = server.description()
    return session
