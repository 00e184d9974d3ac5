"""Adapters speak an agent's protocol. They live in the target's sidecar, so there is one a protocol."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

from agent_reach.errors import InvalidRequest
from agent_reach.model.agent import Agent, HealthCheck
from agent_reach.sidecar.adapters.rest import RestAdapter
from agent_reach.sidecar.link.messages import Reply

if TYPE_CHECKING:
    from agent_reach.sidecar.visit import Visit


class Adapter(Protocol):
    async def deliver(self, visit: Visit) -> Reply:
        """Makes one attempt. Calls `visit.sending()` just before the agent can get the request.

        Returns what the agent said, with a `Stream` of server-sent events if it streams. Raises a
        `ReachError` with the right outcome if the agent could not be reached or its reply was lost.
        """

    async def check_port(self) -> None:
        """Raises `Unreachable` unless the agent accepts connections."""

    async def check_health(self, check: HealthCheck) -> float:
        """The load that the agent reports, or 0. Raises `Unreachable` if the check fails."""

    def close(self) -> None: ...


_BY_SCHEME: dict[str, Callable[[Agent], Adapter]] = {"http": RestAdapter, "https": RestAdapter}


def adapter_for(agent: Agent) -> Adapter:
    scheme = urlsplit(agent.endpoint).scheme
    if scheme not in _BY_SCHEME:
        raise InvalidRequest(
            f"`endpoint` has the scheme `{scheme}`, and this sidecar speaks {', '.join(_BY_SCHEME)}.",
            field="endpoint",
        )
    return _BY_SCHEME[scheme](agent)
