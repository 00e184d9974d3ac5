"""A LangGraph graph served as an agent. Its tool calls invoice_agent, within the caller's chain."""

from langchain.agents import create_agent
from scripted_chat import ScriptedChat

from agent_reach import AgentNode, ReachClient

mesh, node = ReachClient(), AgentNode("billing_assistant")


def invoice_total(invoice: str) -> dict:
    """Look up an invoice's total."""
    return mesh.call("invoice_agent", "invoice_total", {"invoice": invoice}).result


graph = create_agent(ScriptedChat(), [invoice_total])  # or any compiled graph


@node.capability(effects="read_only")
def answer(query: str) -> str:
    """Answer a customer's question about billing."""
    return graph.invoke({"messages": [("user", query)]})["messages"][-1].text


node.start()
print("billing_assistant can be called. Ctrl-C stops it.", flush=True)
