"""The sidecar's metrics, in Prometheus's text format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from agent_reach.sidecar.telemetry.tally import Histogram, Tally

if TYPE_CHECKING:
    from agent_reach.sidecar.core import Core

# `namespace` is taken: Prometheus gives a pod's to every series that it scrapes.
_AGENT = ["mesh_namespace", "agent"]
_HALF = ["side", *_AGENT]


def render_metrics(core: Core) -> bytes:
    core.recorder.flush()
    registry = CollectorRegistry()
    registry.register(_Snapshot(core))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


class _Snapshot(Collector):
    def __init__(self, core: Core) -> None:
        self._core = core

    def collect(self) -> Iterator[Metric]:
        yield from _of_calls(self._core.tally)
        yield from _of_state(self._core)


def _of_calls(tally: Tally) -> Iterator[Metric]:
    calls = CounterMetricFamily(
        "reach_calls", "Calls that ended, by how.", labels=[*_HALF, "capability", "code"]
    )
    seconds = HistogramMetricFamily("reach_call_seconds", "How long calls took.", labels=_HALF)
    tokens = CounterMetricFamily(
        "reach_tokens", "Tokens, as agents reported them.", labels=[*_HALF, "direction"]
    )
    retries = CounterMetricFamily("reach_retries", "Attempts after the first.", labels=_HALF)
    replays = CounterMetricFamily("reach_replays", "Calls answered with a key's stored result.", labels=_HALF)
    for half, totals in tally.totals.items():
        for ending, count in totals.calls.items():
            calls.add_metric([*half, *ending], count)
        seconds.add_metric(half, *_buckets(totals.seconds))
        tokens.add_metric([*half, "input"], totals.input_tokens)
        tokens.add_metric([*half, "output"], totals.output_tokens)
        retries.add_metric(half, totals.retries)
        replays.add_metric(half, totals.replays)
    yield from (calls, seconds, tokens, retries, replays)
    yield HistogramMetricFamily(
        "reach_routing_seconds", "Time to route by words.", *_buckets(tally.routing_seconds)
    )
    yield HistogramMetricFamily(
        "reach_routing_similarity", "How well the best match fit.", *_buckets(tally.similarities)
    )


def _of_state(core: Core) -> Iterator[Metric]:
    running, queued, open_breakers = (Counter[tuple[str, str]]() for _ in range(3))
    for hosted in core.registrations.hosted.values():
        running[hosted.agent.namespace, hosted.agent.name] += hosted.inflight
        queued[hosted.agent.namespace, hosted.agent.name] += hosted.queued
    for instance in core.table.instances.values():
        if ("outbound", instance.agent.namespace, instance.agent.name) in core.tally.totals:
            open_breakers[instance.agent.namespace, instance.agent.name] += bool(instance.breaker.open_until)
    for name, meaning, values in (
        ("reach_calls_running", "Calls that this sidecar's agents are running.", running),
        ("reach_calls_queued", "Calls that wait for a slot.", queued),
        ("reach_breakers_open", "Instances whose breaker is open at this sidecar.", open_breakers),
    ):
        gauge = GaugeMetricFamily(name, meaning, labels=_AGENT)
        for agent, value in values.items():
            gauge.add_metric(agent, value)
        yield gauge
    yield GaugeMetricFamily("reach_routes", "Instances in the route table.", len(core.table.instances))
    yield GaugeMetricFamily("reach_control_connected", "1 while the route stream is open.", core.is_connected)


def _buckets(histogram: Histogram) -> tuple[list[tuple[str, float]], float]:
    bounds = [*(str(float(bound)) for bound in histogram.bounds), "+Inf"]
    return list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.total
