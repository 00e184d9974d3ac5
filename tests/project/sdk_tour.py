"""Uses the parts of the SDK that lean on what differs between Pythons: hints, timeouts and cancelling.

It runs where only the SDK is installed, so it has no pytest.
"""

import asyncio
import contextlib
import dataclasses
import datetime
import threading
from typing import TypedDict

from agent_reach import (
    AgentError,
    AgentNode,
    AsyncReachClient,
    DeadlineExceeded,
    ReachClient,
    Refusal,
    current_call,
)

node, client, async_client = AgentNode("tour"), ReachClient(), AsyncReachClient()
cancelled = threading.Event()


class Line(TypedDict):
    price: float


@dataclasses.dataclass
class Order:
    due: datetime.date
    lines: list[Line]
    note: str | None = None


@node.capability(description="Total an order")
def total(order: Order) -> dict:
    if not order.lines:
        raise Refusal("It has no lines", status=404)
    prices = sum(line["price"] for line in order.lines)
    return {"total": prices, "year": order.due.year, "caller": current_call().caller}


@node.capability(description="Count up")
def count(up_to: int):
    yield from range(up_to)


@node.capability(description="Count down")
async def count_down(start: int):
    for number in range(start, 0, -1):
        yield number


@node.capability(description="Never answer", effects="read_only")
async def hang():
    try:
        await asyncio.Future()
    finally:
        cancelled.set()


front = AgentNode("front")


@front.capability(description="Pass an order on")
async def relay(payload):
    return (await async_client.call("tour", "total", payload)).result


@contextlib.contextmanager
def raises(kind):
    with contextlib.suppress(kind):
        yield
        raise AssertionError(f"No {kind.__name__} was raised.")


async def call_without_blocking():
    async with async_client.stream("tour", "count_down", {"start": 2}) as stream:
        assert [value async for value in stream] == [2, 1]
    with raises(DeadlineExceeded):
        await async_client.call("tour", "hang", timeout=1)


with node, front:
    order = {"due": "2026-01-02", "lines": [{"price": 1.5}, {"price": 2}]}
    expected = {"total": 3.5, "year": 2026, "caller": "front"}
    assert client.call("front", "relay", order).result == expected
    assert client.wait_for_task(client.start_task("front", "relay", order)).result == expected
    with raises(AgentError):
        client.call("tour", "total", order | {"lines": []})
    with client.stream("tour", "count", {"up_to": 3}) as values:
        assert list(values) == [0, 1, 2]
    asyncio.run(call_without_blocking())
    assert cancelled.wait(30)
print("All held.")
