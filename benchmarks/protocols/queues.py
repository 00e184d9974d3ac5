"""A call over each broker: made directly, through the mesh to the same consumer, and to an SDK consumer."""

import asyncio
import functools
import subprocess
import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing
from pathlib import Path

import aio_pika
import nats

from agent_reach import AgentNode
from benchmarks.load import BenchmarkFailed
from benchmarks.processes import let_settle
from benchmarks.protocols.turns import Client, Way, compare
from tests.harness.brokers import Nats, RabbitMq
from tests.harness.mesh import Mesh, Sidecar

ECHO = {"name": "echo", "description": "Repeat the order"}
REPLY_TO = "reach-reply-to"

Call = Callable[[bytes], Awaitable[bytes]]


def run(folder: Path, options: Namespace) -> None:
    with Nats(folder / "nats") as bus, RabbitMq(folder / "rabbitmq") as rabbit, Mesh(folder) as mesh:
        near, far = mesh.add_sidecar(), mesh.add_sidecar()
        command = [sys.executable, "-m", __spec__.name, bus.url, rabbit.url, far.url]
        with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as consumers:
            try:
                if not consumers.stdout.readline():
                    raise BenchmarkFailed("The consumers did not start.")
                for kind, endpoint in _endpoints(bus.url, rabbit.url, "plain").items():
                    far.register(name=f"plain-{kind}", endpoint=endpoint, capabilities=[ECHO])
                let_settle(mesh.controls[0].process.pid)
                _measure(bus.url, rabbit.url, near, far, options)
            finally:
                consumers.kill()


def _endpoints(bus: str, rabbit: str, name: str) -> dict[str, str]:
    return {
        "nats": f"{bus}/{name}",
        "jetstream": f"{bus}/stored.{name}?stream={name}",
        "amqp": f"{rabbit}/{name}",
    }


def _measure(bus: str, rabbit: str, near: Sidecar, far: Sidecar, options: Namespace) -> None:
    ways, stack = {}, AsyncExitStack()
    with asyncio.Runner() as runner, closing(Client(near.http.base_url.port)) as client:
        wait = runner.get_loop().run_until_complete
        for kind, direct in wait(_direct_calls(stack, bus, rabbit)).items():
            ways[f"{kind}, direct"] = Way(lambda order, direct=direct: wait(direct(order)))
            for consumer in ("plain", "sdk"):
                near.wait_for_agent(agent := f"{consumer}-{kind}")
                call = functools.partial(client.ask, f"/v1/call/{agent}/echo")
                ways[f"{kind}, {consumer} consumer"] = Way(call, [near.process.pid, far.process.pid])
        compare("Queues", ways, options)
        wait(stack.aclose())


async def _direct_calls(stack: AsyncExitStack, bus: str, rabbit: str) -> dict[str, Call]:
    """The call is confirmed and stored where the broker can, and the reply is not."""
    replies = asyncio.Queue()
    client = await stack.enter_async_context(await nats.connect(bus))
    inbox = await client.subscribe(client.new_inbox())
    channel = await (await stack.enter_async_context(await aio_pika.connect(rabbit))).channel()
    queue = await channel.declare_queue(exclusive=True)
    await queue.consume(replies.put, no_ack=True)

    async def core(body: bytes) -> bytes:
        return (await client.request("plain", body, timeout=10)).data

    async def jetstream(body: bytes) -> bytes:
        await client.jetstream().publish("stored.plain", body, headers={REPLY_TO: inbox.subject})
        return (await inbox.next_msg(10)).data

    async def amqp(body: bytes) -> bytes:
        message = aio_pika.Message(body, reply_to=queue.name, delivery_mode=aio_pika.DeliveryMode.PERSISTENT)
        await channel.default_exchange.publish(message, "plain")
        return (await replies.get()).body

    return {"nats": core, "jetstream": jetstream, "amqp": amqp}


async def _consume_plainly(bus: str, rabbit: str) -> None:
    async def echo_nats(message) -> None:
        address = (message.headers or {}).get(REPLY_TO, message.reply)
        await client.publish(address, message.data, headers={"content-type": "application/json"})

    async def echo_amqp(message) -> None:
        reply = aio_pika.Message(
            message.body, content_type="application/json", correlation_id=message.correlation_id
        )
        await channel.default_exchange.publish(reply, message.reply_to)
        await message.ack()

    client, channel = await nats.connect(bus), await (await aio_pika.connect(rabbit)).channel()
    await client.subscribe("plain", cb=echo_nats)
    await client.jetstream().add_stream(name="plain", subjects=["stored.plain"])
    await client.jetstream().subscribe("stored.plain", durable="stored_plain", cb=echo_nats)
    await (await channel.declare_queue("plain", durable=True)).consume(echo_amqp)
    await client.flush()
    print("ready", flush=True)
    await asyncio.Event().wait()


async def _echo(**order: object) -> dict:
    return order


if __name__ == "__main__":
    bus_url, rabbit_url, sidecar_url = sys.argv[1:]
    for kind, endpoint in _endpoints(bus_url, rabbit_url, "sdk").items():
        node = AgentNode(f"sdk-{kind}", endpoint=endpoint, gateway_url=sidecar_url)
        node.capability(**ECHO)(_echo)
        node.start()
    asyncio.run(_consume_plainly(bus_url, rabbit_url))
