"""Consumes a node's calls from a broker.

A broker may deliver a call twice, and cannot say whether the first delivery ran. The sidecar that sent
it can, so each delivery claims the call there, and only the first to claim it is told to go ahead.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import Awaitable, Callable

from agent_reach.errors import OutcomeUnknown, ReachError, TooLarge, Unavailable
from agent_reach.http.message import Request, Response, Stream, problem_response
from agent_reach.queues import wire
from agent_reach.queues.connection import BrokerError, Connection, Delivery, Login
from agent_reach.queues.reconnect import Reconnector
from agent_reach.queues.wire import Message

log = logging.getLogger("agent_reach")

_RESEND_SECONDS = 0.2
_SIDECAR_GONE_SECONDS = 120


class _RunningCall:
    work: asyncio.Task[None]

    def __init__(self, delivery: Delivery) -> None:
        self.call, self.delivery = delivery.message, delivery
        self.claim = uuid.uuid4().hex
        self.verdict: dict[str, str] = {}
        self.verdict_arrived, self.verdict_at = asyncio.Event(), time.monotonic()

    @property
    def abandoned(self) -> bool:
        """Whether it has expired and its sidecar is silent. Clocks differ, so expiry alone is not enough."""
        expired = time.time() * 1000 > wire.number_in(self.call.headers, wire.EXPIRES)
        return expired and (not self.verdict or time.monotonic() - self.verdict_at > _SIDECAR_GONE_SECONDS)

    async def wait_for_window(self, sent: int) -> None:
        while wire.number_in(self.verdict, wire.WINDOW) <= sent:
            self.verdict_arrived.clear()
            await self.verdict_arrived.wait()


class Consumer:
    def __init__(self, endpoint: str, login: Login, handle: Callable[[Request], Awaitable[Response]]) -> None:
        self._endpoint, self._handle = endpoint, handle
        self._broker = Reconnector(wire.parse_endpoint(endpoint), login, self._on_verdict, self._prepare)
        self._runs: dict[str, _RunningCall] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._draining = False

    async def start(self) -> None:
        try:
            await self._broker.connected()
        except BrokerError as error:
            raise Unavailable(
                f"Cannot consume from {self._endpoint} ({error}). Check the broker, and `broker_login`."
            ) from None

    async def close(self, grace: float) -> None:
        deadline, self._draining = time.monotonic() + grace, True
        if connection := self._broker.current:
            with contextlib.suppress(BrokerError):
                await connection.do(connection.stop_consuming(), grace)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=max(0, deadline - time.monotonic()))
        for task in self._tasks:
            task.cancel()
        await self._broker.close()

    async def _prepare(self, connection: Connection) -> None:
        await connection.listen()
        if not self._draining:
            await connection.consume(self._on_delivery)

    def _on_delivery(self, delivery: Delivery) -> None:
        if run := self._runs.get(delivery.message.id):
            run.delivery = delivery  # the broker has forgotten the earlier one
            return
        if wire.is_mailbox(delivery.message.headers.get(wire.REPLY_TO, "")):
            self._runs[delivery.message.id] = run = _RunningCall(delivery)
            run.work = asyncio.create_task(self._work(run))
            task = asyncio.create_task(self._keep_claim(run))
        else:
            log.warning("Dropped a message on %s that no sidecar sent", self._endpoint)
            task = asyncio.create_task(_acknowledge(delivery))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _on_verdict(self, message: Message) -> None:
        run = self._runs.get(message.id)
        if run is None or message.headers.get(wire.CLAIM) != run.claim:
            return
        if message.headers.get(wire.VERDICT) == "go":
            run.verdict, run.verdict_at = message.headers, time.monotonic()
            run.verdict_arrived.set()
        else:
            run.work.cancel()

    async def _keep_claim(self, run: _RunningCall) -> None:
        """Claims the call, at its sidecar and at the broker, for as long as the work lasts."""
        try:
            while not run.work.done():
                with contextlib.suppress(BrokerError):
                    connection = await self._broker.connected()
                    claim = {wire.CLAIM: run.claim, wire.INBOX: connection.address_for(run.call.id)}
                    message = Message(run.call.id, claim)
                    await connection.do(connection.send(run.call.headers[wire.REPLY_TO], message))
                    if run.verdict and run.delivery.renew:
                        await run.delivery.connection.do(run.delivery.renew())
                await asyncio.wait([run.work], timeout=wire.CLAIM_SECONDS)
                if run.abandoned:
                    run.work.cancel()
        finally:
            run.work.cancel()
            del self._runs[run.call.id]
        await _acknowledge(run.delivery)

    async def _work(self, run: _RunningCall) -> None:
        await run.wait_for_window(0)
        # The call has waited in the queue, so only the verdict knows how much time is left.
        given = run.call.headers | {"reach-timeout-ms": run.verdict.get("reach-timeout-ms", "")}
        headers = {name.encode(): value.encode() for name, value in given.items()}
        try:
            response = await self._handle(Request(b"POST", b"/", headers, run.call.body))
        except ReachError as error:
            response = problem_response(error)
        except Exception:
            log.exception("A call from %s failed", self._endpoint)
            response = problem_response(OutcomeUnknown("An internal error; the agent's log has details."))
        try:
            if response.stream:
                await self._send_stream(run, _reply_headers(response), response.stream)
            else:
                await self._send(run, _reply_headers(response), response.body)
        except TooLarge as error:
            response = problem_response(error)
            await self._send(run, _reply_headers(response), response.body)

    async def _send_stream(self, run: _RunningCall, head: dict[str, str], stream: Stream) -> None:
        part = sent = 0
        async with contextlib.aclosing(stream):
            size = run.delivery.connection.max_body
            async for chunk in stream:
                for start in range(0, len(chunk), size):
                    body = chunk[start : start + size]
                    await self._send(run, head | {wire.PART: str(part), wire.MORE: "1"}, body)
                    part, sent = part + 1, sent + len(body)
                    await run.wait_for_window(sent)
        await self._send(run, head | {wire.PART: str(part)}, b"")

    async def _send(self, run: _RunningCall, headers: dict[str, str], body: bytes) -> None:
        """Keeps trying until the broker has it. The sidecar ignores a part that it has seen."""
        message = Message(run.call.id, headers, body)
        while True:
            with contextlib.suppress(BrokerError):
                connection = await self._broker.connected()
                if len(body) > connection.max_body:
                    raise TooLarge(
                        f"The work is done, but its result is over the broker's limit of "
                        f"{connection.max_body:,} bytes. Raise `max_payload`, or return a reference.",
                        outcome="finished",
                    )
                await connection.do(connection.send(run.call.headers[wire.REPLY_TO], message, confirmed=True))
                return
            await asyncio.sleep(_RESEND_SECONDS)


async def _acknowledge(delivery: Delivery) -> None:
    if delivery.acknowledge:
        with contextlib.suppress(BrokerError):  # it will come again, and its claim will be refused
            await delivery.connection.do(delivery.acknowledge())


def _reply_headers(response: Response) -> dict[str, str]:
    lines = (line.split(": ", 1) for line in response.head.decode().splitlines())
    return {wire.STATUS: str(response.status), **dict(lines)}
