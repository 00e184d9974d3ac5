"""A queue consumer without the SDK, written from docs/reference/queues.md, for any broker's client."""

import asyncio
import contextlib
import json
import uuid

from tests.sidecar.matrix.work import WorkFailed

CAPABILITIES = [{"name": offered, "description": offered} for offered in ("work", "count")]


class PlainConsumer:
    def __init__(self, work):
        self.work, self.verdicts, self.running = work, {}, {}

    def take(self, headers, body, inbox, send, acknowledge=None):
        """`send(headers, body)` publishes to the call's reply address, and verdicts come to `inbox`."""

        async def serve():
            with contextlib.suppress(asyncio.CancelledError):
                await send({"reach-claim": claim, "reach-inbox": inbox}, b"")
                await self.verdicts[claim].wait()
                await self._answer(json.loads(body), headers, send)
            if acknowledge:
                await acknowledge()

        claim = uuid.uuid4().hex
        self.verdicts[claim], self.running[claim] = asyncio.Event(), asyncio.create_task(serve())

    async def hear(self, message):
        claim = message.headers["reach-claim"]
        if message.headers["reach-verdict"] == "go":
            self.verdicts[claim].set()
        else:
            self.running[claim].cancel()

    async def close(self):
        for task in self.running.values():
            task.cancel()
        await asyncio.gather(*self.running.values(), return_exceptions=True)

    async def _answer(self, payload, headers, send):
        if headers["reach-capability"] == "count":
            head, part = {"content-type": "text/event-stream"}, 0
            async for value in self.work.count(payload, headers):
                event = f"data: {json.dumps(value)}\n\n".encode()
                await send(head | {"reach-part": str(part), "reach-more": "1"}, event)
                part += 1
            await send(head | {"reach-part": str(part)}, b"")
            return
        try:
            status, result = 200, await self.work.run(payload, headers)
        except WorkFailed as error:
            status, result = 404, {"error": str(error)}
        await send(
            {"content-type": "application/json", "reach-status": str(status)}, json.dumps(result).encode()
        )


async def consume_nats(client, consumer, subscribe, *, acknowledged):
    inbox = f"reach.inbox.{uuid.uuid4().hex}"

    async def take(message):
        async def send(headers, body):
            await client.publish(message.headers["reach-reply-to"], body, headers=headers)

        consumer.take(message.headers, message.data, inbox, send, message.ack if acknowledged else None)

    await client.subscribe(inbox, cb=consumer.hear)
    await subscribe(cb=take)
    await client.flush()
