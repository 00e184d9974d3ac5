"""NATS: request-reply, or JetStream where the endpoint names a stream.

A letter's id is the last token of its reply subject, so a plain responder need not know of ids.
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
    NotTaken,
)
from agent_reach.queues.wire import CLAIM_SECONDS, NOBODY, REPLY_TO, Letter, Place

_REPLIES = "REACH_REPLIES"
_REPLIES_KEPT_SECONDS = 86400
_ACK_WAIT_SECONDS = 4 * CLAIM_SECONDS
_GROUP = "reach"
_HEADER_ROOM = 8192  # `max_payload` counts headers too, and the server hangs up on a message over it


class NatsConnection(Connection):
    failures = (*Connection.failures, errors.Error)

    def __init__(self, place: Place, login: Login, on_letter: Callable[[Letter], None]) -> None:
        super().__init__(place, login, on_letter)
        self._client = Client()
        self._jetstream = self._client.jetstream(timeout=BROKER_SECONDS)
        self._consuming: list[Subscription] = []

    @property
    def is_open(self) -> bool:
        return self._client.is_connected

    async def open(self) -> None:
        complaint: Exception | None = None

        async def closed() -> None:
            self.mark_lost()

        async def complained(error: Exception) -> None:
            nonlocal complaint
            complaint = error

        try:
            await self._client.connect(
                f"nats://{self.place.authority}",
                user=self.login.username,
                password=self.login.password,
                tls=self.login.tls,
                allow_reconnect=False,
                max_reconnect_attempts=1,  # these two also govern the first connection
                reconnect_time_wait=0,
                ping_interval=BROKER_SECONDS,
                closed_cb=closed,
                error_cb=complained,
            )
        except errors.NoServersError as error:
            raise complaint or error from None
        self.max_body = self._client.max_payload - _HEADER_ROOM

    async def disconnect(self) -> None:
        if self._client.is_connected:
            await self._client.close()

    async def listen(self) -> None:
        await self._client.subscribe(f"{self.mailbox}.*", cb=self._receive)

    async def listen_durably(self, mailbox: str) -> None:
        async def receive(message: Msg) -> None:
            await self._receive(message)
            await message.ack()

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

    async def publish_call(self, call: Letter, seconds: float) -> None:
        place = self.place
        if not place.stream:
            await self._client.publish(place.name, call.body, call.headers[REPLY_TO], call.headers)
            return
        headers = call.headers | {"Nats-Msg-Id": call.id}
        try:
            await self._jetstream.publish(place.name, call.body, stream=place.stream, headers=headers)
        except NoStreamResponseError:
            raise NotTaken(f"no stream stores `{place.name}`") from None
        except APIError as error:
            raise NotTaken(f"JetStream refused it: {error.description}") from None

    async def send(self, address: str, letter: Letter, *, confirmed: bool = False) -> None:
        if confirmed and self.place.stream:
            await self._jetstream.publish(address, letter.body, headers=letter.headers)
            return
        await self._client.publish(address, letter.body, headers=letter.headers)
        if confirmed:
            await self._client.flush()

    async def has_consumers(self) -> bool:
        place = self.place
        try:
            if not place.stream:
                # Not on the subject itself, where a plain responder would take it for work.
                await self._client.request(f"reach.health.{place.name}", timeout=BROKER_SECONDS)
                return True
            info = await self._jetstream.consumer_info(place.stream, place.consumer)
        except (errors.NoRespondersError, NotFoundError):
            return False
        pulled = not info.config.deliver_subject
        return bool(info.num_waiting or info.num_ack_pending if pulled else info.push_bound)

    async def consume(self, on_call: Callable[[Delivery], None]) -> None:
        place, subject = self.place, self.place.name

        async def receive(message: Msg) -> None:
            headers = _headers(message)
            letter = Letter(_last_token(headers.get(REPLY_TO, "")), headers, message.data)
            renew, acknowledge = (message.in_progress, message.ack) if place.stream else (None, None)
            on_call(Delivery(letter, renew, acknowledge, self))

        async def answer_check(message: Msg) -> None:
            await message.respond(b"")

        if place.stream:
            await self._ensure_stream(place.stream, place.name)
            subject = await self._ensure_consumer(place.stream, place.consumer, place.name)
        self._consuming = [
            await self._client.subscribe(subject, _GROUP, receive),
            await self._client.subscribe(f"reach.health.{place.name}", _GROUP, answer_check),
        ]
        await self._client.flush()

    async def stop_consuming(self) -> None:
        for subscription in self._consuming:
            await subscription.drain()  # type: ignore[no-untyped-call]

    async def _receive(self, message: Msg) -> None:
        headers = _headers(message)
        # How the server itself says that nobody subscribes.
        nobody = headers == {"status": "503"} and not message.data
        self.on_letter(
            Letter(_last_token(message.subject), {NOBODY: "1"} if nobody else headers, message.data)
        )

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


def _headers(message: Msg) -> dict[str, str]:
    return {name.lower(): value for name, value in (message.headers or {}).items()}


def _last_token(subject: str) -> str:
    return subject.rpartition(".")[2]
