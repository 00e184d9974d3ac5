"""A capability as the index sees it, and the texts that stand for it."""

from dataclasses import dataclass

from agent_reach.control_plane.routing.text import in_words
from agent_reach.model.agent import Agent, AgentCapability


@dataclass(frozen=True)
class Entry:
    """One capability of one agent name; replicas are already merged."""

    namespace: str
    agent: str
    capability: str
    description: str
    examples: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    feedback: tuple[str, ...] = ()
    """Queries that callers said belong to it."""
    written: tuple[str, ...] = ()
    """Examples that `routing.llm` wrote, for a capability that has none of its own."""

    @classmethod
    def of(cls, agent: Agent, capability: AgentCapability) -> "Entry":
        examples, tags = tuple(capability.examples), tuple(capability.tags)
        return cls(agent.namespace, agent.name, capability.name, capability.description, examples, tags)


def texts_of(entry: Entry) -> list[str]:
    """Every text whose vector the index needs: the description without and with the name, then examples."""
    named = f"{in_words(entry.capability)}: {entry.description}"
    return [entry.description, named, *sorted({*entry.examples, *entry.written, *entry.feedback})]
