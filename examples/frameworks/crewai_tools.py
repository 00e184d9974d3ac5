"""A CrewAI crew whose tool is a capability of the mesh. It needs invoice_agent."""

import os

# CrewAI reads these as it is imported, and otherwise reports to its makers.
os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true", CREWAI_DISABLE_VERSION_CHECK="true", CREWAI_TRACING_ENABLED="false"
)

from crewai import Agent, BaseLLM, Crew, Task
from crewai.tools import tool

from agent_reach import ReachClient, ReachError

mesh = ReachClient()


@tool
def invoice_total(invoice: str) -> dict:
    """Look up an invoice's total."""
    try:
        return mesh.call("invoice_agent", "invoice_total", {"invoice": invoice}).result
    except ReachError as error:  # CrewAI would run a tool that raises again, whatever its outcome
        return error.to_problem()


class ScriptedModel(BaseLLM):
    """Stands in for a model: it uses the tool once, then repeats what the tool said."""

    def call(self, messages, *_, **options):
        for message in messages:
            if message["role"] == "assistant":
                return f"Final Answer: The mesh says: {message['content'].rpartition('Observation: ')[2]}"
        return 'Thought: Look it up.\nAction: invoice_total\nAction Input: {"invoice": "INV-7"}'


clerk = Agent(
    role="Billing clerk",
    goal="Answer questions about invoices",
    backstory="Works in accounts.",
    tools=[invoice_total],
    llm=ScriptedModel(model="scripted"),  # or a real model
)
question = Task(description="How much is INV-7?", expected_output="The total", agent=clerk)

print(Crew(agents=[clerk], tasks=[question], tracing=False).kickoff())
