"""The same handlers, served by the SDK or by FastAPI on uvicorn. Both take a typed order and return it."""

import json
import sys
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

AGENT = "order_agent"
EVENTS = 200


@dataclass
class Order:
    order_id: str
    currency: str
    customer: dict[str, Any]
    lines: list[dict[str, Any]]
    note: str


def plain(order: Order) -> Order:
    return order


async def coroutine(order: Order) -> Order:
    return order


def generator(order: Order) -> Iterator[dict[str, Any]]:
    for number in range(EVENTS):
        yield {"order_id": order.order_id, "number": number}


async def async_generator(order: Order) -> AsyncIterator[dict[str, Any]]:
    for event in generator(order):
        yield event


def serve_with_sdk(gateway_url: str, port: int) -> None:
    from agent_reach import AgentNode

    node = AgentNode(AGENT, endpoint=f"http://127.0.0.1:{port}/invoke", gateway_url=gateway_url)
    for handler in (plain, coroutine, generator, async_generator):
        node.capability(description="Echoes an order")(handler)
    node.start()


def serve_with_fastapi(port: int) -> None:
    import uvicorn
    from fastapi import FastAPI
    from fastapi.responses import StreamingResponse

    app = FastAPI()
    app.post("/plain")(plain)
    app.post("/coroutine")(coroutine)

    @app.post("/generator")
    async def plain_events(order: Order) -> StreamingResponse:
        return StreamingResponse(map(_event, generator(order)), media_type="text/event-stream")

    @app.post("/async_generator")
    async def async_events(order: Order) -> StreamingResponse:
        events = (_event(value) async for value in async_generator(order))
        return StreamingResponse(events, media_type="text/event-stream")

    uvicorn.run(app, port=port, loop="uvloop", http="httptools", log_level="error", timeout_keep_alive=120)


def _event(value: object) -> str:
    return f"data: {json.dumps(value)}\n\n"


if __name__ == "__main__":
    if len(sys.argv) > 2:
        serve_with_sdk(sys.argv[2], int(sys.argv[1]))
    else:
        serve_with_fastapi(int(sys.argv[1]))
