"""An agent document as it was written, and in the pieces that fit the store."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from agent_reach.model.agent import AGENT, Agent
from agent_reach.model.codec import to_json

_PART = 1024 * 1024


@dataclass(frozen=True, eq=False)
class AgentDocument:
    """Compared by identity: the informer makes a new one only when the text changes."""

    text: str
    agent: Agent
    _cuts: dict[frozenset[str], AgentDocument] = field(default_factory=dict, repr=False)

    @classmethod
    def parse(cls, text: bytes) -> AgentDocument:
        agent = AGENT.from_json(text)
        return cls(text.decode(), agent)

    @classmethod
    def from_parts(cls, parts: Iterable[bytes]) -> AgentDocument:
        return cls.parse(zlib.decompress(b"".join(parts)))

    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    @cached_property
    def short_digest(self) -> bytes:
        """The digest that a sidecar sends to say that it already has this document."""
        return bytes.fromhex(self.digest())[:16]

    def to_parts(self) -> list[bytes]:
        packed = zlib.compress(self.text.encode(), 1)
        return [packed[start : start + _PART] for start in range(0, len(packed), _PART)]

    def cut_to(self, names: frozenset[str]) -> AgentDocument:
        """The document with only these capabilities, and only the schemas that they use."""
        if names not in self._cuts:
            kept = [capability for capability in self.agent.capabilities if capability.name in names]
            used = {s for c in kept for s in (c.input_schema, c.output_schema) if isinstance(s, str)}
            schemas = {name: schema for name, schema in self.agent.schemas.items() if name in used}
            agent = replace(self.agent, capabilities=kept, schemas=schemas)
            self._cuts[names] = AgentDocument(to_json(agent.to_send()).decode(), agent)
        return self._cuts[names]
