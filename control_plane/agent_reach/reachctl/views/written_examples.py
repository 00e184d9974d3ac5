"""The examples that `routing.llm` wrote, as `describe` and `lint` show them."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from agent_reach.reachctl.clients.written_examples import WrittenExamples
from agent_reach.reachctl.output import as_yaml


def as_agent_documents(written: Iterable[WrittenExamples]) -> list[dict[str, Any]]:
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
