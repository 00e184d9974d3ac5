from agent_reach.errors import AgentError, ReachError
from tests.sidecar.matrix.callers.send import client, headers_for, values_of

STREAMS = True


async def call(sidecar, agent, capability, payload, *, timeout=None, key=None, context=None):
    headers = headers_for(key, context) | ({"Reach-Timeout-Ms": f"{timeout * 1000:.0f}"} if timeout else {})
    async with client(proxy=sidecar.url) as http:
        response = await http.post(f"http://{agent}.reach/{capability}", json=payload, headers=headers)
    if response.is_success:
        return response.json()
    if "Reach-Outcome" in response.headers:
        raise AgentError("passed through", outcome=response.headers["Reach-Outcome"], reply=response.text)
    raise ReachError.from_problem(response.json())


async def stream(sidecar, agent, capability, payload):
    url, accept = f"http://{agent}.reach/{capability}", {"Accept": "text/event-stream"}
    async with (
        client(proxy=sidecar.url) as http,
        http.stream("POST", url, json=payload, headers=accept) as response,
    ):
        async for value in values_of(response):
            yield value
