"""Adapters speak an agent's protocol. They run in the target's sidecar, so each protocol needs only one.

Each is found by its endpoint's scheme, among the entry points of the group `agent_reach.adapters`, and
is imported only when an agent needs it.
"""

from __future__ import annotations

import functools
from importlib import metadata

from agent_reach.errors import InvalidRequest
from agent_reach.sidecar.adapters.base import Adapter

__all__ = ["Adapter", "adapter_class"]


@functools.lru_cache(maxsize=64)
def adapter_class(scheme: str) -> type[Adapter]:
    known = metadata.entry_points(group="agent_reach.adapters")
    name = scheme.replace("+", ".")  # an entry point's name cannot hold a plus
    if name not in known.names:
        spoken = ", ".join(sorted(known.names)).replace(".", "+")
        raise InvalidRequest(
            f"`endpoint` has the scheme `{scheme}`, and this sidecar speaks {spoken}.", field="endpoint"
        )
    adapter: type[Adapter] = known[name].load()
    return adapter
