import contextlib
import functools

import nats

from tests.harness.brokers import Nats, shared
from tests.sidecar.adapters.plain_consumer import CAPABILITIES, PlainConsumer, consume_nats

STREAMS = True


@contextlib.asynccontextmanager
async def serve(work, name):
    url, consumer = shared(Nats).url, PlainConsumer(work)
    async with await nats.connect(url) as client, contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(consumer.close)
        await client.jetstream().add_stream(name=name, subjects=[name])
        subscribe = functools.partial(client.jetstream().subscribe, name, durable=name, manual_ack=True)
        await consume_nats(client, consumer, subscribe, acknowledged=True)
        yield {"name": name, "endpoint": f"{url}/{name}?stream={name}", "capabilities": CAPABILITIES}
