"""What a replica says of itself on `--http`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from agent_reach.control_plane.indexing.models import Models
from agent_reach.control_plane.registry.mirror import Mirror
from agent_reach.errors import Unavailable

if TYPE_CHECKING:
    from prometheus_client import Metric


class Vitals:
    def __init__(self, mirror: Mirror, models: Models) -> None:
        self.listening = False
        self._mirror, self._models = mirror, models

    async def readiness(self) -> dict[str, bool]:
        """Losing the store or the model leaves it ready: all replicas would leave their Service at once."""
        if not self.listening:
            raise Unavailable("The control plane has not read its store yet. Its log says why.")
        return {"ready": True, "store": self._store_is_up, "model": self._models.is_serving}

    async def metrics(self) -> bytes:
        from prometheus_client import generate_latest  # only a replica that is scraped pays for it

        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        from prometheus_client.core import GaugeMetricFamily

        mirror = self._mirror
        agents = [instance.document.agent for instance in mirror.instances.values()]
        offered = {(agent.namespace, agent.name, one.name) for agent in agents for one in agent.capabilities}
        connected = sum(bool(mirror.leases_of(sidecar)) for sidecar in mirror.sidecars)
        for name, meaning, value in (
            ("sidecars_connected", "Sidecars whose heartbeats some replica hears.", connected),
            ("instances", "Agent instances in the registry.", len(agents)),
            ("capabilities", "Capabilities in the registry, counted once for all replicas.", len(offered)),
            ("store_up", "1 while this replica follows the store.", self._store_is_up),
            ("model_up", "1 while this replica can route requests in words.", self._models.is_serving),
        ):
            yield GaugeMetricFamily(f"reach_control_{name}", meaning, value=value)

    @property
    def _store_is_up(self) -> bool:
        return self._mirror.connected_since is not None
