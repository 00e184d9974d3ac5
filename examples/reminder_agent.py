"""An async agent that calls another. The trace, deadline and budget carry over by themselves."""

from agent_reach import AgentNode
from agent_reach.client import AsyncReachClient

node = AgentNode(name="reminder_agent")
mesh = AsyncReachClient()


@node.capability(name="draft_reminder", description="Write a polite payment reminder", effects="read_only")
async def draft_reminder(invoice: str) -> dict:
    reply = await mesh.call(agent="invoice_agent", capability="invoice_total", payload={"invoice": invoice})
    if reply.result["total"] is None:
        return {"text": None}
    return {"text": f"A friendly reminder: {reply.result['total']:.2f} is due on {invoice}."}


node.start()
print("reminder_agent can be called. Ctrl-C stops it.", flush=True)
