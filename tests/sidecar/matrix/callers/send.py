import json

import httpx

from agent_reach.errors import ReachError

STREAMS = True


def headers_for(key=None, context=None):
    return {
        name: value for name, value in {"Idempotency-Key": key, "Reach-Context": context}.items() if value
    }


def client(**options):
    return httpx.AsyncClient(timeout=60, trust_env=False, verify=False, **options)


async def values_of(response):
    async for line in response.aiter_lines():
        if line.startswith("data:"):
            yield json.loads(line[5:])


async def call(sidecar, agent, capability, payload, *, timeout=None, key=None, context=None):
    request = {"agent": agent, "capability": capability, "payload": payload, "timeout": timeout}
    async with client() as http:
        response = await http.post(f"{sidecar.url}/v1/send", json=request, headers=headers_for(key, context))
    if not response.is_success:
        raise ReachError.from_problem(response.json())
    return response.json()["result"]


async def stream(sidecar, agent, capability, payload):
    request, accept = (
        {"agent": agent, "capability": capability, "payload": payload},
        {"Accept": "text/event-stream"},
    )
    async with (
        client() as http,
        http.stream("POST", f"{sidecar.url}/v1/send", json=request, headers=accept) as response,
    ):
        async for value in values_of(response):
            yield value
