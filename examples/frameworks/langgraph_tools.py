"""A LangGraph agent whose tools are the mesh's capabilities. It needs invoice_agent."""

from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from scripted_chat import ScriptedChat

from agent_reach import ReachClient, ReachError

mesh = ReachClient()


def as_tool(agent, capability):
    def call(**payload):
        try:
            return mesh.call(agent.name, capability.name, payload, namespace=agent.namespace).result
        except ReachError as error:  # the outcome tells the model whether it may try again
            return error.to_problem()

    schema = agent.schema(capability.input_schema) or {"type": "object", "properties": {}}
    return StructuredTool(
        name=capability.name, description=capability.description, args_schema=schema, func=call
    )


invoices = mesh.agents(name="invoice_agent")[0]
tools = [as_tool(invoices, capability) for capability in invoices.capabilities]
graph = create_agent(ScriptedChat(), tools)  # or a real model

print(graph.invoke({"messages": [("user", "How much is INV-7")]})["messages"][-1].text)
