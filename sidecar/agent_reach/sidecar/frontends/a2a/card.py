"""Writes the A2A agent card of any agent."""

from __future__ import annotations

from typing import Any

from agent_reach.sidecar.routing.target import Target


def card_for(targets: list[Target], url: str, *, with_legacy: bool) -> dict[str, Any]:
    """Made from the registry alone, so it has only the capabilities in `targets`, and no internal address."""
    agent = targets[0].instances[0].agent
    declared = [target.declared[0] for target in targets if target.declared]
    summary = "; ".join(capability.description for capability in declared[:5])
    modes = ["text/plain", "application/json"]
    card = {
        "name": agent.name,
        "description": agent.description or summary or agent.name,
        "version": agent.version or "unversioned",
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version}
            for version in ("1.0", "0.3")
        ],
        "capabilities": {"streaming": True, "pushNotifications": False},
        "defaultInputModes": modes,
        "defaultOutputModes": modes,
        "skills": [
            {
                "id": capability.name,
                "name": capability.name,
                "description": capability.description,
                "tags": capability.tags or [capability.name],
                "examples": capability.examples,
            }
            for capability in declared
        ],
    }
    legacy = {"url": url, "protocolVersion": "0.3.0", "preferredTransport": "JSONRPC"}
    return card | legacy if with_legacy else card
