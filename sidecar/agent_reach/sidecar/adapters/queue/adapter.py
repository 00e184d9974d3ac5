"""Delivers a call through a broker: NATS, JetStream or RabbitMQ."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time

from agent_reach._servers.daemon.waiting import wait_for_event
from agent_reach.errors import InvalidResponse, ReachError, TooLarge, Unavailable, Unreachable
from agent_reach.http.client import ReplyLost
from agent_reach.http.message import Received, Stream, header_lines
from agent_reach.model.agent import Agent, HealthCheck
from agent_reach.queues import wire
from agent_reach.queues.connection import BrokerError, Connection, Login, Undeliverable
from agent_reach.queues.reconnect import Reconnector
from agent_reach.queues.wire import Message
from agent_reach.sidecar.adapters.base import PORT_CHECK_SECONDS, Adapter
from agent_reach.sidecar.adapters.http import reply_from
from agent_reach.sidecar.adapters.queue.call import QueuedCall
from agent_reach.sidecar.base.config import Config
from agent_reach.sidecar.base.ids import new_id
from agent_reach.sidecar.context.deadline import timed_out
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.link.messages import Reply

# It logs whole messages, and a traceback for each lost connection.
logging.getLogger("aiormq").setLevel(logging.CRITICAL)

_POLL_SECONDS = 0.5


class QueueAdapter(Adapter):
    def __init__(self, agent: Agent, config: Config) -> None:
        super().__init__(agent, config)
        self.place, login = wire.parse_endpoint(agent.endpoint), Login()
        if given := self.credential:
            tls = given.tls() if given.ca_file or given.cert_file else None
            login = Login(given.username, given.password, tls)
        self.line = Reconnector(self.place, login, self._on_message, self._prepare)
        self.pending: dict[str, _PendingCall] = {}
        self._mailbox = f"reach.replies.{new_id()}"

    async def deliver(self, inbound: InboundCall) -> Reply:
        call = inbound.call
        header_lines([(b"content-type", call.content_type)])  # refuses a line break
        try:
            async with asyncio.timeout(inbound.capability.policy.timeout.connect):
                connection = await self.line.connected()
        except OSError as error:
            raise self.cannot_connect(error) from None
        if len(call.body) > connection.max_body:
            raise TooLarge(
                f"The payload is over the limit of {connection.max_body:,} bytes that the broker of "
                f"`{self.agent.name}` sets. Raise its `max_payload`, or send a reference."
            )
        call_id, seconds = new_id(), inbound.deadline - time.monotonic()
        headers = inbound.headers() | {
            "content-type": call.content_type.decode("latin-1"),
            wire.REPLY_TO: connection.address_for(call_id),
            wire.EXPIRES: str(int((time.time() + seconds) * 1000)),
        }
        inbound.sending()
        self.pending[call_id] = pending = _PendingCall(self, call_id, inbound, connection)
        # A reply can come before the broker's confirmation, which waits for its disk.
        self.in_background(pending.publish(Message(call_id, headers, call.body), seconds))
        try:
            reply = await pending.reply()
        except BaseException:
            await pending.aclose()
            raise
        if not reply.stream:
            await pending.aclose()
        return reply

    async def check_port(self) -> None:
        # Core NATS cannot say who subscribes. Only a consumer that knows of the check can be asked.
        await self._check(PORT_CHECK_SECONDS, for_consumers=self.place.durable)

    async def check_health(self, check: HealthCheck) -> float:
        await self._check(check.timeout_seconds, for_consumers=True)
        return 0

    async def aclose(self) -> None:
        if self.background_tasks:
            await asyncio.wait(self.background_tasks, timeout=1)
        if self.place.durable and (connection := self.line.current):
            with contextlib.suppress(BrokerError):
                await connection.do(connection.remove_mailbox(), 1)
        await self.line.close()

    def send_verdict(self, call_id: str, inbox: str, claim: str, granted: QueuedCall | None) -> None:
        """Grants or denies a claim. A lost verdict is sent again when the consumer repeats its claim."""
        verdict = {wire.CLAIM: claim, wire.VERDICT: "go" if granted else "stop"}
        if granted:
            verdict[wire.WINDOW] = str(granted.open_window())
            verdict["reach-timeout-ms"] = str(max(0, int((granted.deadline - time.monotonic()) * 1000)))
        self.in_background(self._send(inbox, Message(call_id, verdict)))

    async def _send(self, inbox: str, message: Message) -> None:
        with contextlib.suppress(BrokerError):
            connection = await self.line.connected()
            await connection.do(connection.send(inbox, message))

    async def _prepare(self, connection: Connection) -> None:
        await (connection.listen_durably(self._mailbox) if self.place.durable else connection.listen())

    def _on_message(self, message: Message) -> None:
        pending, headers = self.pending.get(message.id), message.headers
        if claim := headers.get(wire.CLAIM):
            if wire.is_mailbox(inbox := headers.get(wire.INBOX, "")):
                granted = (
                    pending.state if pending and pending.state.claim(claim, inbox, time.monotonic()) else None
                )
                self.send_verdict(message.id, inbox, claim, granted)
        elif pending and wire.NOBODY in headers:
            pending.rejection = self.not_taken(f"nobody subscribes to `{self.place.name}`")
        elif pending:
            pending.state.receive(message)
        if pending:
            pending.changed.set()

    def not_taken(self, reason: object) -> ReachError:
        return Unavailable(
            f"The broker did not take the call to `{self.agent.name}`: {reason}. Start its consumer."
        )

    async def _check(self, seconds: float, *, for_consumers: bool) -> None:
        try:
            async with asyncio.timeout(seconds):
                connection = await self.line.connected()
                consumed = not for_consumers or await connection.do(connection.has_consumers())
        except OSError as error:
            raise Unreachable(self.cannot_connect(error).detail) from None
        if not consumed:
            raise Unreachable(f"Nobody consumes from {self.agent.endpoint}. Start `{self.agent.name}`.")


class _PendingCall(Stream):
    """Waits for one call's reply, and is the `Stream` of one that comes in parts."""

    def __init__(
        self, adapter: QueueAdapter, call_id: str, inbound: InboundCall, connection: Connection
    ) -> None:
        self.state, self.changed = QueuedCall(inbound.deadline), asyncio.Event()
        self.rejection: ReachError | None = None
        self._adapter, self._id, self._visit, self._connection = adapter, call_id, inbound, connection
        self._first, self._more = b"", True

    async def publish(self, call: Message, seconds: float) -> None:
        try:
            await self._connection.do(self._connection.publish_call(call, seconds))
        except BrokerError as error:
            if self.state.reached_consumer:
                return
            if isinstance(error, Undeliverable):
                self.rejection = self._adapter.not_taken(error)
            else:
                self.state.fail(f"its broker did not confirm it ({error})")
            self.changed.set()

    async def reply(self) -> Reply:
        try:
            first = await self._next_part()
        except ReplyLost as error:
            raise self._adapter.reply_lost(error) from None
        status = wire.number_in(first.headers, wire.STATUS, 200)
        headers = {name.encode(): value.encode() for name, value in first.headers.items()}
        if not (200 <= status <= 599 and first.headers.get("content-type", "").isprintable()):
            raise InvalidResponse(
                f"The reply of `{self._adapter.agent.name}` needs a `{wire.STATUS}` from 200 to 599, "
                "and a content type on one line."
            )
        if not self._more:
            return reply_from(Received(status, headers, first.body))
        self._first = first.body
        return reply_from(Received(status, headers, stream=self))

    async def __anext__(self) -> bytes:
        chunk, self._first = self._first, b""
        while not chunk:
            if not self._more:
                raise StopAsyncIteration
            chunk = (await self._next_part()).body
        if self.state.window_is_low:
            self._adapter.send_verdict(self._id, self.state.inbox, self.state.holder, self.state)
        return chunk

    async def aclose(self) -> None:
        state = self.state
        if self._adapter.pending.pop(self._id, None) and state.holder and not state.ended:
            self._adapter.send_verdict(self._id, state.inbox, state.holder, None)

    async def _next_part(self) -> Message:
        state, adapter, call = self.state, self._adapter, self._visit.call
        while (part := state.take()) is None:
            current = adapter.line.current
            if not adapter.place.durable and current is not self._connection:
                state.fail("the connection to its broker broke")
            elif current:
                state.check_holder(time.monotonic(), current.opened_at)
            if self.rejection:
                raise self.rejection
            if state.problem:
                raise ReplyLost(state.problem)
            if state.too_late:
                raise timed_out(adapter.agent.name, call.limit, call.time_left, "not_started")
            self.changed.clear()
            await wait_for_event(self.changed, _POLL_SECONDS)
        self._more = wire.MORE in part.headers
        return part
