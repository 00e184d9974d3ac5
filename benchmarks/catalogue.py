"""Agents by the thousand, each capability with a schema of 0.6 KB."""

from typing import Any

from benchmarks.workload import agent_document


def catalogue_document(endpoint: str, number: int, capabilities: int, wordings: int) -> dict[str, Any]:
    """Agents whose numbers are `wordings` apart have the same capabilities."""
    name, kind = f"agent_{number}", number % wordings
    (order,) = agent_document(endpoint)["capabilities"]
    offered = [
        order | {"name": f"order_{kind}_{n}", "description": f"Place an order of kind {kind} at depot {n}"}
        for n in range(capabilities)
    ]
    return {
        "name": name,
        "agent_id": name,
        "namespace": "default",
        "endpoint": endpoint,
        "capabilities": offered,
    }
