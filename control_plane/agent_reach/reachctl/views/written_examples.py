"""The examples that `routing.llm` wrote, as `describe` and `lint` show them."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from msgspec import Struct

from agent_reach.reachctl.output import as_yaml


class Written(Struct):
    namespace: str
    agent: str
    capability: str
    description: str
    examples: list[str]
    model: str


def as_agent_documents(written: Iterable[Written]) -> list[dict[str, Any]]:
    """Parts of agent documents, with only the capabilities that have such examples."""
    ordered = sorted(written, key=lambda one: (one.namespace, one.agent, one.capability))
    return [
        {
            "name": agent,
            "namespace": namespace,
            "capabilities": [
                {"name": one.capability, "description": one.description, "examples": one.examples}
                for one in theirs
            ],
        }
        for (namespace, agent), theirs in groupby(ordered, lambda one: (one.namespace, one.agent))
    ]


def print_to_keep(documents: list[dict[str, Any]]) -> None:
    if documents:
        print("# Model-written examples. Check them, and copy those to keep into the agent's document.")
        print("---\n".join(map(as_yaml, documents)), end="")
