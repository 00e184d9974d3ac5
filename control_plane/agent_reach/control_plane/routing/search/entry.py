"""A capability as the index sees it, and the texts that stand for it."""

from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from agent_reach._servers.model.parameters import Parameters
from agent_reach.control_plane.routing.text import in_words, summary_of
from agent_reach.model.agent import Agent, AgentCapability, Schema

_MAX_PARAMETERS, _MAX_ENUM_VALUES = 16, 12
_MAX_PARAMETER_CHARACTERS, _MAX_VALUE_CHARACTERS = 100, 30
_MAX_CONTEXT_CHARACTERS = 600  # of all parameters, and of the agent's description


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
    parameters: str = ""
    """The names, descriptions and enums of the input schema, as one text."""
    agent_description: str = ""
    required: int = 0
    """How many values a call must give."""

    @classmethod
    def of(cls, agent: Agent, capability: AgentCapability) -> "Entry":
        parameters = Parameters(agent.schema(capability.input_schema))
        return cls(
            agent.namespace,
            agent.name,
            capability.name,
            capability.description,
            tuple(capability.examples),
            tuple(capability.tags),
            parameters=_describe_parameters(parameters),
            agent_description=agent.description.strip()[:_MAX_CONTEXT_CHARACTERS],
            required=0 if parameters.takes_words else len(parameters.required),
        )


class Descriptions(NamedTuple):
    """The ways in which a capability is described. Each has a vector, since a request may echo any one."""

    whole: str
    summary: str
    name: str
    heading: str
    """The name and the summary, after the agent's name if the agent describes itself."""
    parameters: str
    agent: str
    """Empty for an agent with no description: a bare name such as `worker-2` says nothing of the job."""

    @classmethod
    def of(cls, entry: Entry) -> "Descriptions":
        name, summary = in_words(entry.capability), summary_of(entry.description)
        agent = in_words(entry.agent) if entry.agent_description else ""
        heading = f"{agent} {name}: {summary}".lstrip()
        return cls(
            entry.description,
            summary,
            name,
            heading,
            f"{name}: {entry.parameters}" if entry.parameters else heading,
            f"{agent}: {entry.agent_description}" if entry.agent_description else "",
        )


def texts_of(entry: Entry) -> list[str]:
    """Every text whose vector the index needs: the descriptions, then the examples."""
    *own, agent = Descriptions.of(entry)
    examples = sorted({*entry.examples, *entry.written, *entry.feedback})
    return list(dict.fromkeys([*own, *([agent] if agent else []), *examples]))


def _describe_parameters(parameters: Parameters) -> str:
    listed = islice(parameters.properties.items(), _MAX_PARAMETERS)
    return "; ".join(_describe_parameter(*parameter) for parameter in listed)[:_MAX_CONTEXT_CHARACTERS]


def _describe_parameter(name: str, schema: Schema) -> str:
    description = schema.get("description")
    summary = summary_of(description)[:_MAX_PARAMETER_CHARACTERS] if isinstance(description, str) else ""
    values = ", ".join(str(value)[:_MAX_VALUE_CHARACTERS] for value in _enum_of(schema)[:_MAX_ENUM_VALUES])
    return " ".join(filter(None, [f"{in_words(name[:_MAX_PARAMETER_CHARACTERS])}:", summary, values]))


def _enum_of(schema: Schema) -> list[Any]:
    """The values of a parameter, of its items, or of its first alternative that lists any."""
    alternatives = schema.get("anyOf")
    for part in (schema, schema.get("items"), *(alternatives if isinstance(alternatives, list) else ())):
        if isinstance(part, dict) and isinstance(values := part.get("enum"), list):
            return values
    return []
