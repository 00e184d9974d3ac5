"""Reads the file given as --agent."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import urlsplit

from agent_reach.errors import InvalidRequest
from agent_reach.model.agent import AGENT, Agent
from agent_reach.sidecar.adapters import adapter_class
from agent_reach.sidecar.payload.agent_schemas import check_schemas


def read_agents(file: Path) -> list[Agent]:
    from agent_reach._servers.model.yaml_file import read_documents  # only --agent needs YAML

    agents = read_documents(file, AGENT)
    if not agents:
        raise InvalidRequest(f"{file} holds no agent document.")
    for agent in agents:
        check_schemas(agent)
        adapter_class(urlsplit(agent.endpoint).scheme)
    return agents
