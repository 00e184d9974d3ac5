"""An agent document as the control plane sent it.

A sidecar calls few of the capabilities that it is told of, and parsed schemas would be most of its memory.
So they stay JSON text until `Agent.schema` is asked for one.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from msgspec import Raw, json
from msgspec.structs import force_setattr

from agent_reach.model.agent import AGENT, Agent, AgentCapability, Schema
from agent_reach.model.codec import Reader

_NULL = Raw(b"null")


class _RawSchemaCapability(AgentCapability, kw_only=True, frozen=True, forbid_unknown_fields=False):
    input_schema: Raw = _NULL  # type: ignore[assignment]
    output_schema: Raw = _NULL  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        for field in ("input_schema", "output_schema"):
            if memoryview(text := getattr(self, field))[0] != ord("{"):
                force_setattr(self, field, json.decode(text))  # a schema's name, or None


class _RawSchemaAgent(Agent, kw_only=True, frozen=True, forbid_unknown_fields=False):
    capabilities: list[_RawSchemaCapability] = []  # type: ignore[assignment]
    schemas: dict[str, Raw] = {}  # type: ignore[assignment]

    def schema(self, declared: Schema | str | None) -> Schema | None:
        found: object = super().schema(declared)
        return json.decode(found, type=Schema) if isinstance(found, Raw) else None


_ROUTED = Reader(_RawSchemaAgent, "agent document")


@dataclass(frozen=True, eq=False)
class RouteDocument:
    """Each form is read when it is first used, and raises `InvalidRequest` if it cannot be."""

    digest: bytes
    text: bytes

    @cached_property
    def for_routing(self) -> Agent:
        return _ROUTED.from_json(self.text)

    @cached_property
    def whole(self) -> Agent:
        """Equal to the agent that was registered."""
        return AGENT.from_json(self.text)
