"""The SDK's client, and the calls that only an operator makes."""

import msgspec

from agent_reach._client import operations
from agent_reach.client import ReachClient
from agent_reach.errors import ReachError
from agent_reach.model.agent import Agent

_PROBE_SECONDS = 3
_DRAIN_SECONDS = 600


class _Readiness(msgspec.Struct):
    sidecar: str


class SidecarClient(ReachClient):
    @property
    def is_default(self) -> bool:
        """Whether the SDK finds this sidecar with no settings."""
        return self.gateway_url == operations.DEFAULT_URL

    def sidecar_id(self) -> str | None:
        """None unless a sidecar is there, and ready."""
        decode = msgspec.json.Decoder(_Readiness).decode
        try:
            return self._pool.perform(
                operations.Operation(b"GET /readyz", decode, timeout=_PROBE_SECONDS)
            ).sidecar
        except ReachError:
            return None

    def register(self, agent: Agent) -> Agent:
        return self._pool.perform(operations.register(agent))

    def deregister(self, agent: Agent) -> None:
        """Returns once its running calls have ended."""
        self._pool.perform(operations.deregister(agent, _DRAIN_SECONDS))
