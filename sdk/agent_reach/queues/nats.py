"""NATS: request-reply, or JetStream where the endpoint names a stream.

A message's id is the last token of its reply subject, so a plain responder need not know of ids.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js.api import AckPolicy, ConsumerConfig, RetentionPolicy
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError

from agent_reach.queues.connection import (
    BROKER_SECONDS,
    MAILBOX_IDLE_SECONDS,
    MAX_UNACKNOWLEDGED,
    BrokerError,
    Connection,
    Delivery,
    Login,
    Undeliverable,
)
from agent_reach.queues.wire import CLAIM_SECONDS, NOBODY, REPLY_TO, BrokerEndpoint, Message

_REPLIES = "REACH_REPLIES"
_REPLIES_KEPT_SECONDS = 86400
_ACK_WAIT_SECONDS = 4 * CLAIM_SECONDS
_GROUP = "reach"
_HEADER_ROOM = 8192  # `max_payload` counts headers too, and the server hangs up on a message over it


class NatsConnection(Connection):
    failures = (*Connection.failures, errors.Error)

    def __init__(self, endpoint: BrokerEndpoint, login: Login, on_message: Callable[[Message], None]) -> None:
        super().__init__(endpoint, login, on_message)
        self._client = Client()
        self._jetstream = self._client.jetstream(timeout=BROKER_SECONDS)
        self._consuming: list[Subscription] = []

    @property
    def is_open(self) -> bool:
        return self._client.is_connected

    async def open(self) -> None:
        last_error: Exception | None = None

        async def on_closed() -> None:
            self.mark_lost()

        async def on_error(error: Exception) -> None:
            nonlocal last_error
            last_error = error

        try:
            await self._client.connect(
                f"nats://{self.endpoint.authority}",
                user=self.login.username,
                password=self.login.password,
                tls=self.login.tls,
                allow_reconnect=False,
                max_reconnect_attempts=1,  # these two also govern the first connection
                reconnect_time_wait=0,
                ping_interval=BROKER_SECONDS,
                closed_cb=on_closed,
                error_cb=on_error,
            )
        except errors.NoServersError as error:
            raise last_error or error from None
        self.max_body = self._client.max_payload - _HEADER_ROOM

    async def disconnect(self) -> None:
        if self._client.is_connected:
            await self._client.close()

    async def listen(self) -> None:
        await self._client.subscribe(f"{self.mailbox}.*", cb=self._receive)

    async def listen_durably(self, mailbox: str) -> None:
        async def receive(raw: Msg) -> None:
            await self._receive(raw)
            await raw.ack()

        self.mailbox = mailbox
        await self._ensure_stream(_REPLIES, "reach.replies.>", max_age=_REPLIES_KEPT_SECONDS)
        subject = await self._ensure_consumer(
            _REPLIES, _last_token(mailbox), f"{mailbox}.*", idle_seconds=MAILBOX_IDLE_SECONDS
        )
        await self._client.subscribe(subject, _GROUP, receive)

    async def remove_mailbox(self) -> None:
        await self._jetstream.delete_consumer(_REPLIES, _last_token(self.mailbox))

    def address_for(self, call_id: str) -> str:
        return f"{self.mailbox}.{call_id}"

    async def publish_call(self, call: Message, seconds: float) -> None:
        endpoint = self.endpoint
        if not endpoint.stream:
            await self._client.publish(endpoint.name, call.body, call.headers[REPLY_TO], call.headers)
            return
        headers = call.headers | {"Nats-Msg-Id": call.id}
        try:
            await self._jetstream.publish(endpoint.name, call.body, stream=endpoint.stream, headers=headers)
        except NoStreamResponseError:
            raise Undeliverable(f"no stream stores `{endpoint.name}`") from None
        except APIError as error:
            raise Undeliverable(f"JetStream refused it: {error.description}") from None

    async def send(self, address: str, message: Message, *, confirmed: bool = False) -> None:
        if confirmed and self.endpoint.stream:
            await self._jetstream.publish(address, message.body, headers=message.headers)
            return
        await self._client.publish(address, message.body, headers=message.headers)
        if confirmed:
            await self._client.flush()

    async def has_consumers(self) -> bool:
        endpoint = self.endpoint
        try:
            if not endpoint.stream:
                # Not on the subject itself, where a plain responder would take it for work.
                await self._client.request(f"reach.health.{endpoint.name}", timeout=BROKER_SECONDS)
                return True
            info = await self._jetstream.consumer_info(endpoint.stream, endpoint.consumer)
        except (errors.NoRespondersError, NotFoundError):
            return False
        pulled = not info.config.deliver_subject
        return bool(info.num_waiting or info.num_ack_pending if pulled else info.push_bound)

    async def consume(self, on_call: Callable[[Delivery], None]) -> None:
        endpoint, subject = self.endpoint, self.endpoint.name

        async def receive(raw: Msg) -> None:
            headers = _headers(raw)
            message = Message(_last_token(headers.get(REPLY_TO, "")), headers, raw.data)
            renew, acknowledge = (raw.in_progress, raw.ack) if endpoint.stream else (None, None)
            on_call(Delivery(message, renew, acknowledge, self))

        async def answer_check(raw: Msg) -> None:
            await raw.respond(b"")

        if endpoint.stream:
            await self._ensure_stream(endpoint.stream, endpoint.name)
            subject = await self._ensure_consumer(endpoint.stream, endpoint.consumer, endpoint.name)
        self._consuming = [
            await self._client.subscribe(subject, _GROUP, receive),
            await self._client.subscribe(f"reach.health.{endpoint.name}", _GROUP, answer_check),
        ]
        await self._client.flush()

    async def stop_consuming(self) -> None:
        for subscription in self._consuming:
            await subscription.drain()  # type: ignore[no-untyped-call]

    async def _receive(self, raw: Msg) -> None:
        headers = _headers(raw)
        # This is the server's "no responders" status.
        nobody = headers == {"status": "503"} and not raw.data
        self.on_message(Message(_last_token(raw.subject), {NOBODY: "1"} if nobody else headers, raw.data))

    async def _ensure_stream(self, name: str, subject: str, max_age: float | None = None) -> None:
        try:
            await self._jetstream.stream_info(name)
        except NotFoundError:
            await self._jetstream.add_stream(
                name=name, subjects=[subject], retention=RetentionPolicy.WORK_QUEUE, max_age=max_age
            )

    async def _ensure_consumer(
        self, stream: str, name: str, subject: str, idle_seconds: float | None = None
    ) -> str:
        """Returns the subject that it delivers to."""
        config = ConsumerConfig(
            durable_name=name,
            filter_subject=subject,
            deliver_subject=f"reach.deliver.{stream}.{name}",
            deliver_group=_GROUP,
            ack_policy=AckPolicy.EXPLICIT,
            ack_wait=_ACK_WAIT_SECONDS,
            max_ack_pending=MAX_UNACKNOWLEDGED,
            inactive_threshold=idle_seconds,
        )
        with contextlib.suppress(NotFoundError):
            config = (await self._jetstream.consumer_info(stream, name)).config
            if (config.filter_subject, config.deliver_group) != (subject, _GROUP):
                raise BrokerError(
                    f"the consumer `{name}` is set up for other work; name another in `consumer=`"
                )
            return config.deliver_subject or ""
        return (await self._jetstream.add_consumer(stream, config)).config.deliver_subject or ""


def _headers(raw: Msg) -> dict[str, str]:
    return {name.lower(): value for name, value in (raw.headers or {}).items()}


def _last_token(subject: str) -> str:
    return subject.rpartition(".")[2]
