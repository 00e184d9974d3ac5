"""Takes a node's calls from a broker.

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


class _Run:
    work: asyncio.Task[None]

    def __init__(self, delivery: Delivery) -> None:
        self.call, self.delivery = delivery.message, delivery
        self.claim = uuid.uuid4().hex
        self.verdict: dict[str, str] = {}
        self.told, self.told_at = asyncio.Event(), time.monotonic()

    @property
    def abandoned(self) -> bool:
        """Its time is up, and its sidecar is silent. The clocks may differ, so the first is not enough."""
        expired = time.time() * 1000 > wire.number_in(self.call.headers, wire.EXPIRES)
        return expired and (not self.verdict or time.monotonic() - self.told_at > _SIDECAR_GONE_SECONDS)

    async def wait_for_window(self, sent: int) -> None:
        while wire.number_in(self.verdict, wire.WINDOW) <= sent:
            self.told.clear()
            await self.told.wait()


class Consumer:
    def __init__(self, endpoint: str, login: Login, answer: Callable[[Request], Awaitable[Response]]) -> None:
        self._endpoint, self._answer = endpoint, answer
        self._broker = Reconnector(wire.parse_endpoint(endpoint), login, self._hear, self._prepare)
        self._runs: dict[str, _Run] = {}
        self._tending: set[asyncio.Task[None]] = set()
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
        if self._tending:
            await asyncio.wait(self._tending, timeout=max(0, deadline - time.monotonic()))
        for task in self._tending:
            task.cancel()
        await self._broker.close()

    async def _prepare(self, connection: Connection) -> None:
        await connection.listen()
        if not self._draining:
            await connection.consume(self._take)

    def _take(self, delivery: Delivery) -> None:
        if run := self._runs.get(delivery.message.id):
            run.delivery = delivery  # the broker has forgotten the earlier one
            return
        if wire.is_mailbox(delivery.message.headers.get(wire.REPLY_TO, "")):
            self._runs[delivery.message.id] = run = _Run(delivery)
            run.work = asyncio.create_task(self._work(run))
            task = asyncio.create_task(self._tend(run))
        else:
            log.warning("Dropped a message on %s that no sidecar sent", self._endpoint)
            task = asyncio.create_task(_acknowledge(delivery))
        self._tending.add(task)
        task.add_done_callback(self._tending.discard)

    def _hear(self, message: Message) -> None:
        run = self._runs.get(message.id)
        if run is None or message.headers.get(wire.CLAIM) != run.claim:
            return
        if message.headers.get(wire.VERDICT) == "go":
            run.verdict, run.told_at = message.headers, time.monotonic()
            run.told.set()
        else:
            run.work.cancel()

    async def _tend(self, run: _Run) -> None:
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

    async def _work(self, run: _Run) -> None:
        await run.wait_for_window(0)
        # The call has waited in the queue, so only the verdict knows how much time is left.
        given = run.call.headers | {"reach-timeout-ms": run.verdict.get("reach-timeout-ms", "")}
        headers = {name.encode(): value.encode() for name, value in given.items()}
        try:
            response = await self._answer(Request(b"POST", b"/", headers, run.call.body))
        except ReachError as error:
            response = problem_response(error)
        except Exception:
            log.exception("A call from %s failed", self._endpoint)
            response = problem_response(OutcomeUnknown("An internal error; the agent's log has details."))
        try:
            if response.stream:
                await self._send_stream(run, _head(response), response.stream)
            else:
                await self._send(run, _head(response), response.body)
        except TooLarge as error:
            response = problem_response(error)
            await self._send(run, _head(response), response.body)

    async def _send_stream(self, run: _Run, head: dict[str, str], stream: Stream) -> None:
        part = sent = 0
        async with contextlib.aclosing(stream):
            size = run.delivery.connection.max_body
            async for piece in stream:
                for start in range(0, len(piece), size):
                    body = piece[start : start + size]
                    await self._send(run, head | {wire.PART: str(part), wire.MORE: "1"}, body)
                    part, sent = part + 1, sent + len(body)
                    await run.wait_for_window(sent)
        await self._send(run, head | {wire.PART: str(part)}, b"")

    async def _send(self, run: _Run, headers: dict[str, str], body: bytes) -> None:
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


def _head(response: Response) -> dict[str, str]:
    lines = (line.split(": ", 1) for line in response.head.decode().splitlines())
    return {wire.STATUS: str(response.status), **dict(lines)}
