"""Reads an A2A agent's card."""

from __future__ import annotations

import string
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from agent_reach.model.agent import AgentCapability
from agent_reach.sidecar.protocols.a2a.wire import Version, Wire


class Interface(NamedTuple):
    """How an agent is called."""

    target: bytes
    version: Version
    streams: bool
    tenant: str | None


class _CardInterface(Wire):
    url: str
    protocol_binding: str = ""
    transport: str = ""  # 0.3
    protocol_version: str = ""
    tenant: str | None = None


class _Skill(Wire):
    id: str
    name: str = ""
    description: str = ""
    tags: list[str] | None = None
    examples: list[str] | None = None


class _Capabilities(Wire):
    streaming: bool | None = None


class Card(Wire):
    name: str
    description: str = ""
    skills: list[_Skill] = []
    capabilities: _Capabilities | None = None
    supported_interfaces: list[_CardInterface] = []
    # 0.3
    url: str | None = None
    preferred_transport: str | None = None
    additional_interfaces: list[_CardInterface] | None = None

    def interface(self) -> Interface:
        """The newest JSON-RPC interface. The host in its URL is never used."""
        main = [_CardInterface(self.url, self.preferred_transport or "JSONRPC")] if self.url else []
        usable = [
            listed
            for listed in (*self.supported_interfaces, *main, *(self.additional_interfaces or ()))
            if (listed.protocol_binding or listed.transport).upper() == "JSONRPC"
            and listed.protocol_version.partition(".")[0] in ("", "0", "1")
        ]
        if not usable:
            raise ValueError("it lists no JSON-RPC interface for A2A 1.0 or 0.3")
        best = max(usable, key=lambda listed: listed.protocol_version.startswith("1"))
        url, streams = urlsplit(best.url), bool(self.capabilities and self.capabilities.streaming)
        path = "/" + url.path.lstrip("/") + (f"?{url.query}" if url.query else "")
        target = quote(path, safe=string.punctuation).encode()
        if best.protocol_version.startswith("1"):
            return Interface(target, "1.0", streams, best.tenant or None)
        return Interface(target, "0.3", streams, None)

    def as_capabilities(self) -> list[AgentCapability]:
        """One for each skill. An agent that lists none still takes messages, so it gets `message`."""
        skills = self.skills or [_Skill("message", self.name, self.description)]
        return [
            AgentCapability(
                name=skill.id,
                description=skill.description.strip() or skill.name.strip() or skill.id,
                tags=skill.tags or [],
                examples=skill.examples or [],
            )
            for skill in skills
        ]
