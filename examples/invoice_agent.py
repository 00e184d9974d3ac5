"""An agent written with the SDK. Its input schemas come from its type hints."""

from agent_reach import AgentNode

INVOICES = {"INV-7": [120.0, 30.5], "INV-8": [99.0]}

node = AgentNode(name="invoice_agent")


@node.capability(
    name="invoice_total",
    description="Look up an invoice's total",
    examples=["how much was that bill?", "这张发票一共多少钱"],
    effects="read_only",  # safe to run twice, so the mesh may retry it anywhere
)
def invoice_total(invoice: str) -> dict:
    lines = INVOICES.get(invoice)
    return {"invoice": invoice, "total": sum(lines) if lines else None}


node.start()  # serves on a free port, and keeps the process alive
print("invoice_agent can be called. Ctrl-C stops it.", flush=True)
