"""Reaches an MCP server by streamable HTTP."""

from __future__ import annotations

import asyncio
import contextlib

from agent_reach.errors import InvalidResponse, ReachError, TooLarge, Unreachable
from agent_reach.http.client import ReplyLost
from agent_reach.http.events import EventSplitter, parse_events
from agent_reach.http.message import JSON_HEADER, Received, Stream, header_lines
from agent_reach.model.agent import Agent
from agent_reach.sidecar.adapters.http import HttpAdapter, reply_from, without_stream
from agent_reach.sidecar.adapters.mcp.adapter import McpAdapter, RpcRequest, Session, SessionLost
from agent_reach.sidecar.adapters.mcp.tools import mirrored_headers
from agent_reach.sidecar.base.config import Config
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.protocols import jsonrpc
from agent_reach.sidecar.protocols.mcp import wire

_ACCEPT = b"accept: application/json, text/event-stream\r\n"
_HEAD_SECONDS = 10
_CLOSE_SECONDS = 1
# These errors mean that the server has changed since the session was negotiated.
_STALE_SESSION_CODES = (wire.UNSUPPORTED_VERSION, wire.HEADER_MISMATCH, jsonrpc.INVALID_REQUEST)


class HttpMcpAdapter(McpAdapter, HttpAdapter):
    stateless_first = True  # it leaves no session on the server

    def __init__(self, agent: Agent, config: Config) -> None:
        super().__init__(agent, config)
        self._post = self.start_of(b"POST", self.pool.target) + JSON_HEADER + _ACCEPT
        self._listener: asyncio.Task[None] | None = None

    async def negotiate(self) -> Session:
        if self._listener:
            self._listener.cancel()
        session = await super().negotiate()
        if session.stateless:  # only the list says which arguments must also be headers
            with contextlib.suppress(TooLarge):
                await self.list_tools(session)
        return session

    async def request(
        self, session: Session, sent: RpcRequest, inbound: InboundCall | None
    ) -> wire.Message | Reply:
        head = self._post + _session_lines(session, sent.method)
        try:
            if inbound:
                lines = self._tool_lines(inbound) if session.stateless else b""
                received = await self.exchange(inbound, head + lines, sent.body)
            else:
                received = await self.control_request(head, sent.body, timeout=_HEAD_SECONDS)
            if sent.method == "initialize":
                session.id = received.headers.get(b"mcp-session-id", b"")
            if received.stream:
                return await self._answer_in_stream(session, sent, received.stream)
        except asyncio.CancelledError:
            if not session.stateless:  # in the stateless version, closing the connection cancels
                self.cancel(session, sent)
            raise
        return self._answer_in_body(session, sent, received)

    def _tool_lines(self, inbound: InboundCall) -> bytes:
        name, tool = inbound.call.capability, self.tools.get(inbound.call.capability)
        mirrored = mirrored_headers(tool, inbound.call.body) if tool else ()
        return header_lines([(b"mcp-name", wire.as_header(name)), *mirrored])

    def _answer_in_body(self, session: Session, sent: RpcRequest, received: Received) -> wire.Message | Reply:
        message, status = wire.message_in(received.body), received.status
        if message and message.answers(sent.id) and status in (200, 400, 404):
            if status == 400 and message.error and message.error.code in _STALE_SESSION_CODES:
                session.lost = True
            return message
        unreadable = message and message.error and message.error.code == jsonrpc.PARSE_ERROR
        if status in (400, 404) and not unreadable:
            session.lost = True
            # The specification gives 404 for an unknown session. Many servers send 400, with no id.
            if session.id and (status == 404 or (message and message.error)):
                raise SessionLost
        if status >= 300:
            return reply_from(received)
        raise self.reply_lost("what it sent back is not an MCP answer")

    async def _answer_in_stream(self, session: Session, sent: RpcRequest, stream: Stream) -> wire.Message:
        try:
            answer = await self._read(session, stream, sent.id)
        except BaseException:
            await stream.aclose()
            raise
        if answer is None:
            raise self.reply_lost("its stream ended with no answer")
        self.in_background(self._read_to_end(session, stream, _CLOSE_SECONDS))  # for keep-alive
        return answer

    async def _read(self, session: Session, stream: Stream, request_id: int) -> wire.Message | None:
        splitter, answer = EventSplitter(), None
        try:
            async for chunk in stream:
                for event in parse_events(splitter.feed(chunk)):
                    if message := wire.message_in(event.data):
                        answer = message if message.answers(request_id) else answer
                        self.on_message(session, message)
                if answer:
                    break
        except ReplyLost as error:
            raise self.reply_lost(error) from None
        except TooLarge as error:
            raise InvalidResponse(
                f"The reply of `{self.agent.name}` was dropped. {error.detail}", outcome="unknown"
            ) from None
        return answer

    async def _read_to_end(self, session: Session, stream: Stream, seconds: float | None) -> None:
        async with contextlib.aclosing(stream):
            with contextlib.suppress(TimeoutError, ReachError):
                async with asyncio.timeout(seconds):
                    await self._read(session, stream, request_id=0)

    async def send(self, session: Session, method: str, body: bytes) -> None:
        await without_stream(await self.control_request(self._post + _session_lines(session, method), body))

    async def listen(self, session: Session) -> None:
        if session.stateless:
            sent = self.subscription(session)
            head, body = self._post + _session_lines(session, sent.method), sent.body
        else:
            head, body = self.start_of(b"GET", self.pool.target) + _ACCEPT + _session_lines(session), b""
        try:
            stream = (await self.control_request(head, body)).stream
        except Unreachable:
            stream = None
        if stream is None:
            session.announces_changes = False  # falls back on periodic discovery
            return
        session.listening = True
        self._listener = self.in_background(self._read_to_end(session, stream, None))
        self._listener.add_done_callback(lambda _: setattr(session, "listening", False))

    async def aclose(self) -> None:
        if self.session and self.session.id and not self.session.lost:
            head = self.start_of(b"DELETE", self.pool.target) + _session_lines(self.session)
            with contextlib.suppress(Unreachable):
                await self.control_request(head, timeout=_CLOSE_SECONDS)
        await super().aclose()


def _session_lines(session: Session, method: str = "") -> bytes:
    lines = {
        b"mcp-protocol-version": session.version.encode(),
        b"mcp-session-id": session.id,
        b"mcp-method": method.encode() if session.stateless else b"",
    }
    return header_lines(line for line in lines.items() if line[1])
