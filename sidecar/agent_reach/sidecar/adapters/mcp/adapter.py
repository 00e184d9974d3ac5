"""What an MCP client does on any transport: agree on a version, list tools, call and cancel."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
from abc import abstractmethod
from collections.abc import Coroutine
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
from agent_reach.sidecar.protocols.mcp import wire

log = logging.getLogger(__name__)

T = TypeVar("T")

_ASK_SECONDS = 30  # a command may have to install itself first
_MAX_PAGES = MAX_CAPABILITIES
_SERVER_INFO_KEY = "io.modelcontextprotocol/serverInfo"
_STATELESS_META = {
    wire.VERSION_KEY: wire.STATELESS,
    wire.CAPABILITIES_KEY: {},
    "io.modelcontextprotocol/clientInfo": wire.IDENTITY,
}


class Session:
    """What was agreed with the server. In the stateless version, the server keeps none of it."""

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


class Outgoing(NamedTuple):
    id: int
    method: str
    body: bytes


class NotRun(Exception):
    """The session is lost, and the request provably did not reach a tool."""


class _ToolsCapability(msgspec.Struct, rename="camel"):
    list_changed: bool | None = None


class _Capabilities(msgspec.Struct):
    tools: _ToolsCapability | None = None


class _Greeting(msgspec.Struct, rename="camel"):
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


class _Page(msgspec.Struct, rename="camel"):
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
        self._background: set[asyncio.Task[Any]] = set()
        self._already_read: dict[bytes, Tool] = {}  # so that an unchanged list costs little
        self._left_out = 0

    @abstractmethod
    async def request(
        self, session: Session, sent: Outgoing, inbound: InboundCall | None
    ) -> wire.Message | Reply:
        """The answer, or a failure that is not in MCP's terms. With a `inbound`, it is the call itself."""

    @abstractmethod
    async def tell(self, session: Session, method: str, body: bytes) -> None:
        """Sends a message that has no answer."""

    @abstractmethod
    async def listen(self, session: Session) -> None:
        """Has changes to the list of tools passed to `hear` from now on."""

    async def deliver(self, inbound: InboundCall) -> Reply:
        params = {"name": inbound.call.capability, "arguments": arguments_in(inbound.call.body)}
        for _ in range(2):
            try:
                session = await self.opened()
            except Unreachable as error:
                raise Unavailable(error.detail) from None
            sent = self.outgoing(session, "tools/call", params, inbound.headers())
            with contextlib.suppress(NotRun):
                answer = await self.request(session, sent, inbound)
                return answer if isinstance(answer, Reply) else reply_to(answer, self.agent.name)
        raise Unavailable(f"`{self.agent.name}` lost two MCP sessions in a row. Check its log.")

    async def discover(self) -> list[AgentCapability]:
        try:
            await self._follow_tools(await self.opened())
        except Unreachable:
            if not (self.session and self.session.lost):
                raise
            await self._follow_tools(await self.opened())
        return [tool.capability for tool in self.tools.values()]

    async def describe(self) -> str:
        return (await self.opened()).description

    async def _follow_tools(self, session: Session) -> None:
        if session.announces_changes and not session.listening:
            await self.listen(session)  # first, so that no change falls between the two
        await self.list_tools(session)

    async def list_tools(self, session: Session) -> None:
        tools: dict[str, Tool] = {}
        read: dict[bytes, Tool] = {}
        cursors: list[str] = []
        listed = 0
        while True:
            page = await self._ask(session, "tools/list", {"cursor": cursors[-1]} if cursors else {}, _Page)
            listed += len(page.tools)
            if listed > MAX_CAPABILITIES or len(cursors) > _MAX_PAGES:
                raise TooLarge(
                    f"`{self.agent.name}` lists more than {MAX_CAPABILITIES:,} tools. "
                    "Name the ones to offer under `capabilities`."
                )
            for entry in map(bytes, page.tools):
                with contextlib.suppress(ValueError, TooLarge):
                    read[entry] = tool = self._already_read.get(entry) or read_tool(entry)
                    tools.setdefault(tool.capability.name, tool)
            if not page.next_cursor or page.next_cursor in cursors:
                break
            cursors.append(page.next_cursor)
        if (left_out := listed - len(tools)) and left_out != self._left_out:
            log.warning("Leaving out %d malformed or repeated tools of `%s`", left_out, self.agent.name)
        self.tools, self._already_read, self._left_out = dict(sorted(tools.items())), read, left_out

    async def opened(self) -> Session:
        """The session, made anew if it was lost. Calls share one attempt, which none of them can cancel."""
        if self.session and not self.session.lost:
            return self.session
        if self._opening is None or self._opening.done():
            self._opening = self.in_background(self._open())
        return await asyncio.shield(self._opening)

    async def _open(self) -> Session:
        self.session = await self.agree()
        return self.session

    async def agree(self) -> Session:
        """Raises `Unreachable` if the server speaks neither generation of the protocol."""
        first, second = (self._greet, self._shake_hands)[:: 1 if self.stateless_first else -1]
        try:
            return await first()
        except _Declined:
            return await second()

    async def _greet(self) -> Session:
        session = Session(wire.STATELESS)
        greeting = await self._ask(session, "server/discover", {}, _Greeting)
        if wire.STATELESS not in greeting.supported_versions:
            raise self._declined("server/discover", f"it lacks version {wire.STATELESS}")
        return _with_capabilities(session, greeting)

    async def _shake_hands(self) -> Session:
        session = Session()
        hello = {
            "protocolVersion": wire.HANDSHAKE_VERSIONS[0],
            "capabilities": {},
            "clientInfo": wire.IDENTITY,
        }
        greeting = await self._ask(session, "initialize", hello, _Greeting)
        if greeting.protocol_version not in wire.HANDSHAKE_VERSIONS:
            raise self._declined("initialize", f"it wants version {greeting.protocol_version!r:.40}")
        session.version = greeting.protocol_version
        await self.notify(session, "notifications/initialized", {})
        return _with_capabilities(session, greeting)

    async def _ask(self, session: Session, method: str, params: dict[str, Any], kind: type[T]) -> T:
        """For requests that run no work."""
        try:
            async with asyncio.timeout(_ASK_SECONDS):
                answer = await self.request(session, self.outgoing(session, method, params), None)
        except TimeoutError:
            raise Unreachable(
                f"`{self.agent.name}` did not answer {method} within {_ASK_SECONDS}s. Check its log."
            ) from None
        except NotRun:
            raise self._declined(method, "it lost the session") from None
        except ReachError as error:
            raise Unreachable(error.detail) from None
        if isinstance(answer, Reply):
            raise self._declined(method, f"status {answer.status}")
        if answer.error:
            raise self._declined(method, f"error {answer.error.code}, {answer.error.message!r:.200}")
        try:
            return msgspec.json.decode(answer.result, type=kind)
        except (ValueError, RecursionError) as error:
            raise self._declined(method, str(error)) from None

    def _declined(self, method: str, reason: str) -> _Declined:
        return _Declined(
            f"`{self.agent.name}` did not answer {method} as an MCP server does ({reason}). "
            "Check its `endpoint` and `credential`."
        )

    def outgoing(
        self, session: Session, method: str, params: dict[str, Any], meta: dict[str, str] | None = None
    ) -> Outgoing:
        request_id = next(self._ids)
        if members := (meta or {}) | (_STATELESS_META if session.stateless else {}):
            params = params | {"_meta": members}
        return Outgoing(request_id, method, wire.framed(id=request_id, method=method, params=params))

    def subscription(self, session: Session) -> Outgoing:
        return self.outgoing(session, "subscriptions/listen", {"notifications": {"toolsListChanged": True}})

    async def notify(self, session: Session, method: str, params: dict[str, Any]) -> None:
        await self.tell(session, method, wire.framed(method=method, params=params))

    def cancel(self, session: Session, sent: Outgoing) -> None:
        if sent.method != "initialize":
            self.in_background(self.notify(session, "notifications/cancelled", {"requestId": sent.id}))

    def hear(self, session: Session, message: wire.Message) -> None:
        """Takes what a server says unasked. Its requests are answered, so that no tool waits for ever."""
        if message.method == "notifications/tools/list_changed":
            self.offer_changed.set()
        elif message.method and message.id is not UNSET:
            refusal = wire.Fault(wire.METHOD_NOT_FOUND, "This client offers no capabilities.")
            answer: dict[str, object] = {"result": {}} if message.method == "ping" else {"error": refusal}
            self.in_background(self.tell(session, "", wire.framed(id=message.id, **answer)))

    def in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._background.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, ReachError):
            log.error("The MCP adapter of `%s` failed", self.agent.name, exc_info=error)

    async def aclose(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await super().aclose()


class _Declined(Unreachable):
    """The server is there, and said no."""


def _with_capabilities(session: Session, greeting: _Greeting) -> Session:
    tools = greeting.capabilities.tools
    session.announces_changes = bool(tools and tools.list_changed)
    session.description = greeting.description()
    return session
