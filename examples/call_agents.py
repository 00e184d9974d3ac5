"""Calls invoice_agent by name and in plain words, and handles a refusal."""

from agent_reach import ReachRequest
from agent_reach.client import ReachClient
from agent_reach.errors import InvalidPayload

mesh = ReachClient()

reply = mesh.call(agent="invoice_agent", capability="invoice_total", payload={"invoice": "INV-7"})
print("By name:", reply.result)

try:
    mesh.call(agent="invoice_agent", capability="invoice_total", payload={"invoice": 7})
except InvalidPayload as error:
    print("Refused:", error.detail)

# The query chooses the agent, and the payload is what that agent gets.
# The first query on a machine waits for the embedding model to download.
reply = mesh.send(ReachRequest(query="what is the total of invoice INV-8?", payload={"invoice": "INV-8"}))
print(f"In plain words: {reply.result}, from {reply.agent} with score {reply.score:.2f}")
