"""The sidecar's metrics, in Prometheus's text format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from agent_reach.sidecar.hosting.hosted_agent import HostedAgent
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.sidecar.telemetry.tally import RESULTS, Tally, Totals

# `namespace` is taken: Prometheus gives a pod's to every series that it scrapes.
_AGENT = ["mesh_namespace", "agent"]
_HALF = ["side", *_AGENT]
# Every sidecar having series for every agent is affordable only in a small mesh.
_FORESEEN_AGENTS = 100


class Metrics(Collector):
    def __init__(
        self, tally: Tally, table: RouteTable, hosted: Collection[HostedAgent], connected: bool
    ) -> None:
        self._tally, self._table, self._hosted, self._connected = tally, table, hosted, connected

    def render(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        yield from _of_calls(self._tally, self._hosted)
        yield from _of_results(self._tally, self._table)
        yield from _of_routing(self._tally)
        yield from _of_state(self._tally, self._table, self._hosted)
        yield GaugeMetricFamily(
            "reach_control_connected", "1 while the route stream is open.", self._connected
        )


def _of_calls(tally: Tally, hosted: Collection[HostedAgent]) -> Iterator[Metric]:
    # A counter that first appears at 1 shows no rate, so an agent that lives here starts at 0.
    unused = dict.fromkeys((("inbound", one.agent.namespace, one.agent.name) for one in hosted), Totals())
    calls = CounterMetricFamily(
        "reach_calls", "Calls that ended, by how.", labels=[*_HALF, "capability", "code"]
    )
    seconds = HistogramMetricFamily("reach_call_seconds", "How long calls took.", labels=_HALF)
    tokens = CounterMetricFamily(
        "reach_tokens", "Tokens, as agents reported them.", labels=[*_HALF, "direction"]
    )
    retries = CounterMetricFamily("reach_retries", "Attempts after the first.", labels=_HALF)
    replays = CounterMetricFamily("reach_replays", "Calls answered with a key's stored result.", labels=_HALF)
    waits = HistogramMetricFamily("reach_queue_seconds", "How long calls waited for a slot.", labels=_AGENT)
    for half, totals in (unused | tally.totals).items():
        for ending, count in totals.calls.items():
            calls.add_metric([*half, *ending], count)
        seconds.add_metric(half, *totals.seconds.exposed())
        tokens.add_metric([*half, "input"], totals.input_tokens)
        tokens.add_metric([*half, "output"], totals.output_tokens)
        retries.add_metric(half, totals.retries)
        replays.add_metric(half, totals.replays)
        if half[0] == "inbound":
            waits.add_metric(half[1:], *totals.waits.exposed())
    yield from (calls, seconds, tokens, retries, replays, waits)


def _of_results(tally: Tally, table: RouteTable) -> Iterator[Metric]:
    """Each call counts once, at its caller's sidecar, which alone sees how it ended after any retries."""
    known = [(namespace, name) for name, namespaces in table.by_name.items() for namespace in namespaces]
    foreseen = [("", ""), *(known if len(known) <= _FORESEEN_AGENTS else ())]
    called = {half[1:]: totals.results for half, totals in tally.totals.items() if half[0] == "outbound"}
    results = CounterMetricFamily(
        "reach_results",
        "Calls, by whether they succeeded, were rejected or failed.",
        labels=[*_AGENT, "result"],
    )
    for agent, counts in ({agent: Counter[str]() for agent in foreseen} | called).items():
        for result in RESULTS:
            results.add_metric([*agent, result], counts[result])
    yield results
    yield _counter("reach_refusals", "Calls that the mesh refused before they ran.", "code", tally.refusals)


def _of_routing(tally: Tally) -> Iterator[Metric]:
    yield _counter(
        "reach_routing_tokens", "Tokens that routing.llm spent.", "direction", tally.routing_tokens
    )
    yield _counter(
        "reach_routing_decisions", "Calls in words, by how routing ended.", "verdict", tally.verdicts
    )
    yield HistogramMetricFamily(
        "reach_routing_seconds", "Time to route by words.", *tally.routing_seconds.exposed()
    )
    yield HistogramMetricFamily(
        "reach_routing_similarity", "How well the best match fit.", *tally.similarities.exposed()
    )


def _of_state(tally: Tally, table: RouteTable, hosted: Collection[HostedAgent]) -> Iterator[Metric]:
    running, queued, open_breakers = (Counter[tuple[str, str]]() for _ in range(3))
    for one in hosted:
        running[one.agent.namespace, one.agent.name] += one.inflight
        queued[one.agent.namespace, one.agent.name] += one.queued
    for instance in table.instances.values():
        if ("outbound", instance.agent.namespace, instance.agent.name) in tally.totals:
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
    yield GaugeMetricFamily("reach_routes", "Instances in the route table.", len(table.instances))


def _counter(name: str, meaning: str, label: str, counts: dict[str, int]) -> Metric:
    counter = CounterMetricFamily(name, meaning, labels=[label])
    for value, count in counts.items():
        counter.add_metric([value], count)
    return counter
