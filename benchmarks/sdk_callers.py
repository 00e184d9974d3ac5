"""The four clients behind one shape: each sends an order to a handler, and returns what came back."""

import json
from typing import Any

import httpx

from agent_reach import AsyncReachClient, ReachClient
from benchmarks.sdk_agents import AGENT

_HTTPX: dict[str, Any] = {"trust_env": False, "timeout": 60}


class Sdk(ReachClient):
    def ask(self, handler: str, order: object) -> Any:
        return self.call(AGENT, handler, order).result

    def events(self, handler: str, order: object) -> Any:
        return list(self.stream(AGENT, handler, order))[-1]


class AsyncSdk(AsyncReachClient):
    async def ask(self, handler: str, order: object) -> Any:
        return (await self.call(AGENT, handler, order)).result

    async def events(self, handler: str, order: object) -> Any:
        return [value async for value in self.stream(AGENT, handler, order)][-1]


class Httpx(httpx.Client):
    def __init__(self, url: str) -> None:
        super().__init__(base_url=url, **_HTTPX)

    def ask(self, handler: str, order: object) -> Any:
        return self.post(handler, json=order).json()

    def events(self, handler: str, order: object) -> Any:
        with self.stream("POST", handler, json=order) as response:
            return [_value(line) for line in response.iter_lines() if line][-1]


class AsyncHttpx(httpx.AsyncClient):
    def __init__(self, url: str) -> None:
        super().__init__(base_url=url, **_HTTPX)

    async def ask(self, handler: str, order: object) -> Any:
        return (await self.post(handler, json=order)).json()

    async def events(self, handler: str, order: object) -> Any:
        async with self.stream("POST", handler, json=order) as response:
            return [_value(line) async for line in response.aiter_lines() if line][-1]


def _value(line: str) -> Any:
    return json.loads(line.removeprefix("data: "))
