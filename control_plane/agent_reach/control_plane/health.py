"""A replica's readiness and its Prometheus metrics."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from agent_reach._servers.daemon.histogram import Histogram
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.routing.indexing.models import Models
from agent_reach.control_plane.routing.metrics import SearchMetrics
from agent_reach.control_plane.store.interface import Store
from agent_reach.errors import Unavailable

if TYPE_CHECKING:
    from prometheus_client import Metric

NOT_READY = "The control plane has not read its store yet. Its log says why."


class ReplicaHealth:
    def __init__(
        self, informer: Informer, models: Models, store: Store, searches: SearchMetrics, route_lag: Histogram
    ) -> None:
        self.listening = False
        self._informer, self._models = informer, models
        self._store, self._searches, self._route_lag = store, searches, route_lag

    def readiness(self) -> dict[str, bool]:
        """It stays ready without the store or the model, or all replicas would leave the Service at once."""
        if not self.listening:
            raise Unavailable(NOT_READY)
        return {"ready": True, "store": self._informer.is_connected, "model": self._models.is_serving}

    def metrics(self) -> bytes:
        from prometheus_client import generate_latest  # only a replica that is scraped pays for it

        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        informer = self._informer
        agents = [instance.document.agent for instance in informer.instances.values()]
        offered = {(agent.namespace, agent.name, one.name) for agent in agents for one in agent.capabilities}
        connected = sum(bool(informer.leases_of(sidecar)) for sidecar in informer.sidecars)
        for name, meaning, value in (
            ("sidecars_connected", "Sidecars whose heartbeats some replica hears.", connected),
            ("instances", "Agent instances in the registry.", len(agents)),
            ("capabilities", "Capabilities in the registry, counted once for all replicas.", len(offered)),
            ("store_up", "1 while this replica follows the store.", self._informer.is_connected),
            ("model_up", "1 while this replica can route requests in words.", self._models.is_serving),
        ):
            yield GaugeMetricFamily(f"reach_control_{name}", meaning, value=value)
        searches = self._searches
        for name, meaning, histogram in (
            ("route_lag_seconds", "From a change until a sidecar has acknowledged it.", self._route_lag),
            ("routing_seconds", "Time to answer a search.", searches.seconds),
            ("routing_similarity", "How well a search's best match fit.", searches.similarities),
        ):
            yield HistogramMetricFamily(f"reach_control_{name}", meaning, *histogram.exposed())
        for name, meaning, count in (
            ("routing_misses", "Searches in which nothing reached the model's threshold.", searches.misses),
            ("store_errors", "Requests to the store that failed or went unanswered.", self._store.errors),
        ):
            yield CounterMetricFamily(f"reach_control_{name}", meaning, count)
        refusals = CounterMetricFamily("reach_control_routing_refusals", "Searches refused.", labels=["code"])
        for code, count in searches.refusals.items():
            refusals.add_metric([code], count)
        yield refusals
