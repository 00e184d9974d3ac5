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
    Undeliverable,
)
from agent_reach.queues.wire import REPLY_TO, Message

_HEARTBEAT_SECONDS = 20

# aiormq both raises and logs each failure to connect, which would flood the log during an outage.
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
        endpoint, login = self.endpoint, self.login
        self._connection = await aio_pika.connect(
            host=endpoint.host,
            port=endpoint.port,
            virtualhost=endpoint.vhost,
            login=login.username or "guest",
            password=login.password or "guest",
            ssl=endpoint.scheme == "amqps",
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

    async def publish_call(self, call: Message, seconds: float) -> None:
        raw = _to_amqp(call, persistent=True)
        raw.message_id, raw.reply_to = call.id, call.headers[REPLY_TO]
        raw.expiration = max(math.ceil(seconds * 1000), 1) / 1000
        try:
            await self._channel.default_exchange.publish(raw, self.endpoint.name, mandatory=True)
        except PublishError:
            raise Undeliverable(f"there is no queue `{self.endpoint.name}`") from None

    async def send(self, address: str, message: Message, *, confirmed: bool = False) -> None:
        channel = self._channel if confirmed else self._unconfirmed
        # A broker that crashed may have lost a new mailbox, until its owner declares it again.
        await channel.default_exchange.publish(_to_amqp(message, confirmed), address, mandatory=confirmed)

    async def has_consumers(self) -> bool:
        return bool(await self._count_consumers())

    async def consume(self, on_call: Callable[[Delivery], None]) -> None:
        async def receive(raw: AbstractIncomingMessage) -> None:
            on_call(Delivery(_from_amqp(raw), None, raw.ack, self))

        # An existing queue is used as it is, so that it can be a quorum queue or have limits.
        exists = await self._count_consumers() is not None
        queue = await self._channel.declare_queue(self.endpoint.name, durable=True, passive=exists)
        self._consuming = queue, await queue.consume(receive)

    async def stop_consuming(self) -> None:
        queue, tag = self._consuming
        await queue.cancel(tag)

    async def _receive(self, raw: AbstractIncomingMessage) -> None:
        self.on_message(_from_amqp(raw))
        await raw.ack()

    async def _count_consumers(self) -> int | None:
        """None if there is no such queue. The broker then closes the channel, so this uses a new one."""
        assert self._connection
        try:
            async with self._connection.channel(publisher_confirms=False) as channel:
                return (await channel.get_queue(self.endpoint.name)).declaration_result.consumer_count
        except ChannelNotFoundEntity:
            return None


def _to_amqp(message: Message, persistent: bool) -> aio_pika.Message:
    return aio_pika.Message(
        message.body,
        headers=dict(message.headers),
        content_type=message.headers.get("content-type", "")[:255] or None,
        correlation_id=message.id,
        delivery_mode=aio_pika.DeliveryMode.PERSISTENT if persistent else None,
    )


def _from_amqp(raw: AbstractIncomingMessage) -> Message:
    headers = {"content-type": raw.content_type} if raw.content_type else {}
    for name, value in raw.headers.items():
        headers[name.lower()] = (
            value.decode("latin-1") if isinstance(value, bytes | bytearray) else str(value)
        )
    return Message(raw.correlation_id or "", headers, raw.body)
