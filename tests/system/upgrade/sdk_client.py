"""Calls sdk_agent.py in every way, and prints what came back. Usage: sdk_client.py SIDECAR_URL NAME OTHER"""

import asyncio
import json
import sys
import uuid

from agent_reach import AsyncReachClient, ReachClient, ReachError

url, agent, other = sys.argv[1:]
client, invoice, key = ReachClient(gateway_url=url), {"invoice": "INV-7"}, uuid.uuid4().hex


def error_of(capability, payload):
    try:
        client.call(agent, capability, payload)
    except ReachError as error:
        return [type(error).__name__, error.outcome]


reply = client.call(agent, "invoice_total", invoice)
first, repeat = (client.call(agent, "pay", {}, idempotency_key=key) for _ in range(2))
with client.stream(agent, "count", {"to": 3}) as stream:
    streamed = list(stream)
taught = client.feedback(key, "count")

seen = {
    "call": [reply.agent, reply.result, reply.usage.input_tokens, reply.usage.output_tokens],
    "async": asyncio.run(AsyncReachClient(gateway_url=url).call(agent, "invoice_total", invoice)).result,
    "words": client.call(agent, query="what is the total of this invoice?", payload=invoice).capability,
    "route": client.route("what is the total of this invoice?").candidates[0].capability,
    "stream": streamed,
    "repeat": [first.replayed, repeat.replayed, repeat.result == first.result],
    "task": client.wait_for_task(client.start_task(agent, "invoice_total", invoice)).result,
    "chain": client.call(agent, "relay", {"through": [other]}, context={"user": "ada"}).result,
    "loop": error_of("relay", {"through": [other, agent]}),
    "refusal": error_of("invoice_total", {"invoice": "INV-8"}),
    "bad payload": error_of("invoice_total", {"invoice": []}),
    "agents": sorted(one.name for one in client.agents()),
    "feedback": [one.capability for one in client.undo_feedback(taught.id)],
}
print(json.dumps(seen))
