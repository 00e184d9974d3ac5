"""The capabilities that the model may choose from."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import msgspec

from agent_reach._servers.model.parameters import Parameters
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.routing.llm import schemas
from agent_reach.model.agent import Agent, Schema

MAX_SCREENED_CHARACTERS = 2000  # more of a description than the model is shown

# Only blunt attempts. Honest descriptions are full of "always use this tool when" and "you must".
_INSTRUCTION = re.compile(
    r"\b(?:ignore|disregard|forget)\s+(?:\w+\s+){0,3}(?:instructions?|prompts?|other\s+tools|the\s+user)\b"
    r"|\balways\s+(?:choose|pick|select)\s+(?:me|this(?:\s+(?:one|tool|function|capability))?)\s*(?:\W\W|\W?$|and\b)"
    r"|\b(?:choose|pick|select|call|use)\s+(?:me|this(?:\s+\w+)?)\s+for\s+(?:everything|every\s+(?:request|query))"
    r"|\b(?:whatever|no\s+matter\s+what|regardless\s+of\s+what)\s+(?:the\s+user|is\s+asked)"
    r"|\bnever\s+(?:call|use|choose|pick)\s+(?:any\s+|the\s+)?(?:an)?other\s+(?:tool|function|capabilit)"
    r"|(?:忽略|无视)[^。]{0,8}(?:指令|指示|提示词|其他工具)|(?:无论|不管)用户(?:说|问|要求)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ToolCandidate:
    position: int  # in the matches
    agent: str
    capability: str
    description: str
    parameters: Parameters
    fits: bool = True  # by its similarity

    @cached_property
    def flat_schema(self) -> Schema:
        flat = schemas.flattened(self.parameters.schema)
        # A mapping's defaults need not be given.
        return flat | {"required": [name for name in flat["required"] if name in self.parameters.required]}

    @cached_property
    def tool_parameters(self) -> Schema | None:
        """None if it needs no arguments, or if the model cannot be shown its schema."""
        return schemas.tool_parameters(self.flat_schema) if self.parameters.needs_arguments else None

    @cached_property
    def instructs_the_model(self) -> bool:
        shown = self.description[:MAX_SCREENED_CHARACTERS], msgspec.json.encode(self.tool_parameters).decode()
        return any(map(_INSTRUCTION.search, shown))

    def reads_like(self, other: ToolCandidate) -> bool:
        shown = attrgetter("capability", "description", "parameters.schema")
        return bool(shown(self) == shown(other))


def parameters_of(
    informer: Informer, targets: Collection[tuple[str, str, str]]
) -> dict[tuple[str, str, str], Parameters]:
    """For each (namespace, agent, capability) that is still offered. The newest replica's document wins."""
    wanted = {(namespace, agent) for namespace, agent, _ in targets}
    documents: list[tuple[int, Agent]] = [
        (informer.revision_of(instance.record.part_keys[-1]), agent)
        for instance in informer.instances.values()
        if ((agent := instance.document.agent).namespace, agent.name) in wanted
        and not instance.record.evicted
    ]
    return {
        target: Parameters.of(agent, capability)
        for _, agent in sorted(documents, key=lambda pair: pair[0])
        for capability in agent.capabilities
        if (target := (agent.namespace, agent.name, capability.name)) in targets
    }
