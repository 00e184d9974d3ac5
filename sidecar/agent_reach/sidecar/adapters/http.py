"""The base of the HTTP adapters: connection pool, credentials, health checks and status codes."""

from __future__ import annotations

import asyncio
import email.utils
import string
import time
from urllib.parse import quote

import msgspec

from agent_reach.errors import Forbidden, InvalidResponse, TooLarge, Unreachable
from agent_reach.http.client import Pool, ReplyLost
from agent_reach.http.message import Received
from agent_reach.model.agent import Agent, HealthCheck
from agent_reach.sidecar.adapters.base import PORT_CHECK_SECONDS, Adapter
from agent_reach.sidecar.base.config import Config
from agent_reach.sidecar.base.endpoint import parse_endpoint
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.payload.usage import usage_in_header


class _Health(msgspec.Struct):
    load: float = 0


class HttpAdapter(Adapter):
    def __init__(self, agent: Agent, config: Config) -> None:
        super().__init__(agent, config)
        endpoint = parse_endpoint(agent.endpoint)
        self._origin = f"{endpoint.transport}://{endpoint.authority}"
        url = f"{self._origin}{endpoint.path}?{endpoint.query}"
        self.pool = Pool(url, self.credential.tls if self.credential else None)
        if agent.health_check:
            self.start_of(b"GET", agent.health_check.path.encode())  # so that it fails at registration

    def start_of(self, method: bytes, target: bytes) -> bytes:
        """The request line and Host, with the credential if it covers `target`."""
        head, credential = self.pool.start_of(method, target), self.credential
        if not credential:
            return head
        if method == b"TRACE":
            raise Forbidden("TRACE would send the agent's credential back. Use another method.")
        if credential.covers(self._origin + target.decode("latin-1")):
            headers = credential.all_headers()
            head += "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()
        elif credential.cert_file:
            # Headers can be left out of one request, but a certificate applies to the whole connection.
            raise Forbidden(
                f"The client certificate of `{self.agent.name}` is only for {credential.endpoint} "
                "and the paths below it. Ask for one of those."
            )
        return head

    async def exchange(self, inbound: InboundCall, head: bytes, body: bytes) -> Received:
        """Sends the call itself, adding the mesh's headers to `head`."""
        try:
            connection = self.pool.take_idle() or await self.pool.connect(
                inbound.capability.policy.timeout.connect
            )
        except OSError as error:
            raise self.cannot_connect(error) from None
        try:
            inbound.sending()
        except asyncio.CancelledError:
            self.pool.release(connection)
            raise
        try:
            return await connection.exchange(head + inbound.header_lines(), body)
        except ReplyLost as error:
            raise self.reply_lost(error) from None
        except TooLarge as error:
            raise InvalidResponse(f"The reply of `{self.agent.name}` was dropped. {error.detail}") from None

    async def control_request(
        self, head: bytes, body: bytes = b"", *, timeout: float = PORT_CHECK_SECONDS
    ) -> Received:
        """Sends a request that runs no work. Raises `Unreachable` if there is no answer."""
        try:
            async with asyncio.timeout(timeout):
                connection = self.pool.take_idle() or await self.pool.connect(timeout)
                return await connection.exchange(head, body)
        except (OSError, ReplyLost, TooLarge) as error:
            reason = str(error) or f"no answer within {timeout:g}s"
            asked = head.partition(b" HTTP/")[0].partition(b"?")[0].decode()
            raise Unreachable(
                f"`{self.agent.name}` did not answer {asked}: {reason}. Check its log."
            ) from None

    async def check_health(self, check: HealthCheck) -> float:
        head = (
            self.start_of(b"GET", quote(check.path, safe=string.punctuation).encode())
            + b"connection: close\r\n"
        )
        received = await without_stream(await self.control_request(head, timeout=check.timeout_seconds))
        if not 200 <= received.status < 300:
            raise Unreachable(
                f"`{self.agent.name}` fails its health check, GET {check.path}: status {received.status}. "
                "Check its log."
            )
        try:
            return msgspec.json.decode(received.body, type=_Health).load
        except (ValueError, RecursionError):
            return 0

    async def aclose(self) -> None:
        self.pool.close()


async def without_stream(received: Received) -> Received:
    """Closes the stream of a response that should not have had one."""
    if received.stream:
        await received.stream.aclose()
        received.stream = None
    return received


def reply_from(received: Received) -> Reply:
    """An HTTP response as the agent's reply."""
    status, headers = received.status, received.headers
    reply = Reply(status, headers.get(b"content-type", b""), received.body, stream=received.stream)
    if b"reach-usage" in headers:
        reply.input_tokens, reply.output_tokens = usage_in_header(headers[b"reach-usage"])
    if status >= 400:
        reply.faulty = status >= 500
        if b"retry-after" in headers:
            reply.retry_after = _seconds_from_now(headers[b"retry-after"].decode("latin-1"))
        if status in (502, 504):
            reply.outcome = "unknown"  # it comes from a gateway, which does not know either
        elif status in (429, 503) and reply.retry_after is not None:
            reply.outcome = "not_started"
    return reply


def _seconds_from_now(retry_after: str) -> float | None:
    try:
        seconds = float(retry_after)
    except ValueError:
        try:
            seconds = email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return min(max(0.0, seconds), 86400)
