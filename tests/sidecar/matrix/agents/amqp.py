import contextlib
import uuid

import aio_pika

from tests.harness.brokers import RabbitMq, shared
from tests.sidecar.adapters.plain_consumer import CAPABILITIES, PlainConsumer

STREAMS = True


@contextlib.asynccontextmanager
async def serve(work, name):
    url, consumer = shared(RabbitMq).url, PlainConsumer(work)

    async def take(message):
        async def send(headers, body):
            reply = aio_pika.Message(body, headers=headers, correlation_id=message.correlation_id)
            await channel.default_exchange.publish(reply, message.reply_to, mandatory=False)

        consumer.take(message.headers, message.body, inbox.name, send, message.ack)

    async with await aio_pika.connect(url) as connection, contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(consumer.close)
        channel = await connection.channel()
        inbox = await channel.declare_queue(f"reach.inbox.{uuid.uuid4().hex}", exclusive=True)
        await inbox.consume(consumer.hear, no_ack=True)
        await (await channel.declare_queue(name, durable=True)).consume(take)
        yield {"name": name, "endpoint": f"{url}/{name}", "capabilities": CAPABILITIES}
