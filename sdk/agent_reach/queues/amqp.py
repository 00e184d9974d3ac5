"""AMQP 0-9-1, as RabbitMQ speaks it. Everything goes through the default exchange."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from typing import Any

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractIncomingMessage, AbstractQueue
from aio_pika.exceptions import AMQPError, ChannelNotFoundEntity, PublishError

from agent_reach.queues.connection import (
    MAILBOX_IDLE_SECONDS,
    MAX_UNACKNOWLEDGED,
    Connection,
    Delivery,
    NotTaken,
)
from agent_reach.queues.wire import REPLY_TO, Letter

_HEARTBEAT_SECONDS = 20

# It both raises and logs each failure to connect, which would flood the log during an outage.
logging.getLogger("aiormq.connection").addFilter(lambda record: "creating transport" not in str(record.msg))


class AmqpConnection(Connection):
    failures = (*Connection.failures, AMQPError, RuntimeError)  # the last, for a closed channel

    _connection: AbstractConnection | None = None
    _channel: AbstractChannel
    _unconfirmed: AbstractChannel
    _consuming: tuple[AbstractQueue, str]

    @property
    def is_open(self) -> bool:
        return not (self._channel.is_closed or self._unconfirmed.is_closed)

    async def open(self) -> None:
        place, login = self.place, self.login
        self._connection = await aio_pika.connect(
            host=place.host,
            port=place.port,
            virtualhost=place.vhost,
            login=login.username or "guest",
            password=login.password or "guest",
            ssl=place.scheme == "amqps",
            ssl_context=login.tls,
            heartbeat=_HEARTBEAT_SECONDS,
        )
        self._channel = await self._connection.channel(on_return_raises=True)
        self._unconfirmed = await self._connection.channel(publisher_confirms=False)
        await self._channel.set_qos(prefetch_count=MAX_UNACKNOWLEDGED)
        self._channel.close_callbacks.add(self.mark_lost)
        # The broker cancels the consumers of a queue that is deleted. The next connection declares it again.
        (await self._channel.get_underlay_channel()).on_consumer_cancel_callbacks.add(self.mark_lost)

    async def disconnect(self) -> None:
        if self._connection:
            await self._connection.close()

    async def listen(self) -> None:
        queue = await self._channel.declare_queue(self.mailbox, exclusive=True)
        await queue.consume(self._receive)

    async def listen_durably(self, mailbox: str) -> None:
        self.mailbox = mailbox
        arguments: dict[str, Any] = {"x-expires": MAILBOX_IDLE_SECONDS * 1000}
        queue = await self._channel.declare_queue(mailbox, durable=True, arguments=arguments)
        self._consuming = queue, await queue.consume(self._receive)

    async def remove_mailbox(self) -> None:
        await self.stop_consuming()
        await self._channel.queue_delete(self.mailbox)

    def address_for(self, call_id: str) -> str:
        return self.mailbox

    async def publish_call(self, call: Letter, seconds: float) -> None:
        message = _message(call, persistent=True)
        message.message_id, message.reply_to = call.id, call.headers[REPLY_TO]
        message.expiration = max(math.ceil(seconds * 1000), 1) / 1000
        try:
            await self._channel.default_exchange.publish(message, self.place.name, mandatory=True)
        except PublishError:
            raise NotTaken(f"there is no queue `{self.place.name}`") from None

    async def send(self, address: str, letter: Letter, *, confirmed: bool = False) -> None:
        channel = self._channel if confirmed else self._unconfirmed
        # A broker that crashed may have lost a new mailbox, until its owner declares it again.
        await channel.default_exchange.publish(_message(letter, confirmed), address, mandatory=confirmed)

    async def has_consumers(self) -> bool:
        return bool(await self._count_consumers())

    async def consume(self, on_call: Callable[[Delivery], None]) -> None:
        async def receive(message: AbstractIncomingMessage) -> None:
            on_call(Delivery(_letter(message), None, message.ack, self))

        # One that exists is taken as it is, so that it can be a quorum queue or have limits.
        exists = await self._count_consumers() is not None
        queue = await self._channel.declare_queue(self.place.name, durable=True, passive=exists)
        self._consuming = queue, await queue.consume(receive)

    async def stop_consuming(self) -> None:
        queue, tag = self._consuming
        await queue.cancel(tag)

    async def _receive(self, message: AbstractIncomingMessage) -> None:
        self.on_letter(_letter(message))
        await message.ack()

    async def _count_consumers(self) -> int | None:
        """None if there is no such queue. Asking then closes the channel, so it has its own."""
        assert self._connection
        try:
            async with self._connection.channel(publisher_confirms=False) as channel:
                return (await channel.get_queue(self.place.name)).declaration_result.consumer_count
        except ChannelNotFoundEntity:
            return None


def _message(letter: Letter, persistent: bool) -> aio_pika.Message:
    return aio_pika.Message(
        letter.body,
        headers=dict(letter.headers),
        content_type=letter.headers.get("content-type", "")[:255] or None,
        correlation_id=letter.id,
        delivery_mode=aio_pika.DeliveryMode.PERSISTENT if persistent else None,
    )


def _letter(message: AbstractIncomingMessage) -> Letter:
    headers = {"content-type": message.content_type} if message.content_type else {}
    for name, value in message.headers.items():
        headers[name.lower()] = (
            value.decode("latin-1") if isinstance(value, bytes | bytearray) else str(value)
        )
    return Letter(message.correlation_id or "", headers, message.body)
