"""The sidecar's metrics, in Prometheus's text format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from agent_reach.sidecar.hosting.hosted_agent import HostedAgent
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.sidecar.telemetry.stats import RESULTS, Stats, Totals

# `namespace` is taken: Prometheus gives a pod's to every series that it scrapes.
_AGENT = ["mesh_namespace", "agent"]
_SERIES = ["side", *_AGENT]
# Every agent's series start at 0, but only in a small mesh, since every sidecar would have them all.
_MAX_ZEROED_AGENTS = 100


class _Snapshot(list[Metric], Collector):
    def collect(self) -> list[Metric]:
        return self


def render_metrics(
    stats: Stats, table: RouteTable, hosted: Collection[HostedAgent], connected: bool
) -> bytes:
    snapshot = _Snapshot([*_of_calls(stats, hosted), *_of_results(stats, table), *_of_routing(stats)])
    snapshot += _of_state(stats, table, hosted)
    snapshot += [GaugeMetricFamily("reach_control_connected", "1 while the route stream is open.", connected)]
    snapshot += ProcessCollector(registry=None).collect()
    return generate_latest(snapshot)


def _of_calls(stats: Stats, hosted: Collection[HostedAgent]) -> Iterator[Metric]:
    # A counter that first appears at 1 shows no rate, so an agent that lives here starts at 0.
    unused = dict.fromkeys((("inbound", one.agent.namespace, one.agent.name) for one in hosted), Totals())
    calls = CounterMetricFamily(
        "reach_calls", "Calls that ended, by how.", labels=[*_SERIES, "capability", "code"]
    )
    seconds = HistogramMetricFamily("reach_call_seconds", "How long calls took.", labels=_SERIES)
    tokens = CounterMetricFamily(
        "reach_tokens", "Tokens, as agents reported them.", labels=[*_SERIES, "direction"]
    )
    retries = CounterMetricFamily("reach_retries", "Attempts after the first.", labels=_SERIES)
    replays = CounterMetricFamily(
        "reach_replays", "Calls answered with a key's stored result.", labels=_SERIES
    )
    waits = HistogramMetricFamily("reach_queue_seconds", "How long calls waited for a slot.", labels=_AGENT)
    for series, totals in (unused | stats.totals).items():
        for ending, count in totals.calls.items():
            calls.add_metric([*series, *ending], count)
        seconds.add_metric(series, *totals.seconds.exposed())
        tokens.add_metric([*series, "input"], totals.input_tokens)
        tokens.add_metric([*series, "output"], totals.output_tokens)
        retries.add_metric(series, totals.retries)
        replays.add_metric(series, totals.replays)
        if series[0] == "inbound":
            waits.add_metric(series[1:], *totals.waits.exposed())
    yield from (calls, seconds, tokens, retries, replays, waits)


def _of_results(stats: Stats, table: RouteTable) -> Iterator[Metric]:
    """Each call counts once, at its caller's sidecar, which alone sees how it ended after any retries."""
    known = [(namespace, name) for name, namespaces in table.by_name.items() for namespace in namespaces]
    zeroed = [("", ""), *(known if len(known) <= _MAX_ZEROED_AGENTS else ())]
    called = {
        series[1:]: totals.results for series, totals in stats.totals.items() if series[0] == "outbound"
    }
    results = CounterMetricFamily(
        "reach_results",
        "Calls, by whether they succeeded, were rejected or failed.",
        labels=[*_AGENT, "result"],
    )
    for agent, counts in ({agent: Counter[str]() for agent in zeroed} | called).items():
        for result in RESULTS:
            results.add_metric([*agent, result], counts[result])
    yield results
    yield _counter("reach_refusals", "Calls that the mesh refused before they ran.", "code", stats.refusals)


def _of_routing(stats: Stats) -> Iterator[Metric]:
    yield _counter(
        "reach_routing_tokens", "Tokens that routing.llm spent.", "direction", stats.routing_tokens
    )
    yield _counter(
        "reach_routing_decisions", "Calls in words, by how routing ended.", "verdict", stats.verdicts
    )
    yield HistogramMetricFamily(
        "reach_routing_seconds", "Time to route by words.", *stats.routing_seconds.exposed()
    )
    yield HistogramMetricFamily(
        "reach_routing_similarity", "How well the best match fit.", *stats.similarities.exposed()
    )


def _of_state(stats: Stats, table: RouteTable, hosted: Collection[HostedAgent]) -> Iterator[Metric]:
    running, queued, open_breakers = (Counter[tuple[str, str]]() for _ in range(3))
    for one in hosted:
        running[one.agent.namespace, one.agent.name] += one.inflight
        queued[one.agent.namespace, one.agent.name] += one.queued
    for instance in table.instances.values():
        if ("outbound", instance.agent.namespace, instance.agent.name) in stats.totals:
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
