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
        await consume_nats(client, consumer, functools.partial(client.subscribe, name), acknowledged=False)
        yield {"name": name, "endpoint": f"{url}/{name}", "capabilities": CAPABILITIES}
