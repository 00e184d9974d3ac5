"""Adds up sidecars' totals into the traffic that one scope may see."""

from __future__ import annotations

from collections import defaultdict
from itertools import islice, zip_longest

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach._servers.model.insight import LATENCY_BOUNDS, AgentTraffic, Edge, Minute, Traffic
from agent_reach._servers.model.policy import Policy
from agent_reach._servers.model.reports import Flow, Load, owner_of, stands_for_call
from agent_reach.control_plane.insight.report_authz import may_report, may_use
from agent_reach.model.names import within


class TrafficSum:
    def __init__(self, policy: Policy, scope: str) -> None:
        self._policy, self._scope = policy, scope
        self._agents: dict[tuple[str, str], AgentTraffic] = {}
        self._minutes: dict[tuple[str, str], dict[int, Minute]] = defaultdict(dict)
        self._edges: dict[tuple[str, str, str, str], Edge] = {}

    def add(self, sidecar: SidecarIdentity, flows: list[Flow], load: Load) -> None:
        scope = self._scope
        # Check and add by caller and target, not by flow: a pair has up to one flow for each minute.
        by_pair = defaultdict(list)
        for flow in flows:
            by_pair[flow.side, flow.caller_namespace, flow.caller, flow.namespace, flow.agent].append(flow)
        for alike in by_pair.values():
            flow = alike[0]
            if may_report(sidecar, flow) and within(owner_of(flow), scope) and stands_for_call(flow, scope):
                self._add_pair(alike)
        for namespace, name, running, queued in load.busy:
            if sidecar.may_host(namespace, name) and within(namespace, scope):
                agent = self._agent(namespace, name)
                agent.running += running
                agent.queued += queued
        for namespace, name, instance in load.open_breakers:
            if may_use(self._policy, sidecar.scope, namespace) and may_use(self._policy, scope, namespace):
                agent = self._agent(namespace, name)
                agent.open_breakers = sorted({*agent.open_breakers, instance})

    def traffic(self, window: int, notes: list[str]) -> Traffic:
        for target, minutes in self._minutes.items():
            self._agents[target].minutes = [minutes[start] for start in sorted(minutes)]
        agents = [self._agents[key] for key in sorted(self._agents)]
        return Traffic(window, agents, [self._edges[key] for key in sorted(self._edges)], notes)

    def _add_pair(self, flows: list[Flow]) -> None:
        first = flows[0]
        target = first.namespace, first.agent
        caller = (first.caller_namespace, first.caller) if first.side == "outbound" else ("", "")
        edge = self._edges.setdefault((*caller, *target), Edge(*caller, *target, 0, 0))
        agent, minutes = self._agent(*target), self._minutes[target]
        buckets = zip_longest(agent.latencies, *(flow.latencies for flow in flows), fillvalue=0)
        agent.latencies = list(map(sum, islice(buckets, len(agent.latencies))))
        for flow in flows:
            calls = 0
            for capability, code, count in flow.endings:
                agent.capabilities[capability] = agent.capabilities.get(capability, 0) + count
                agent.codes[code] = agent.codes.get(code, 0) + count
                calls += count
            agent.input_tokens += flow.input_tokens
            agent.output_tokens += flow.output_tokens
            agent.retries += flow.retries
            edge.calls += calls
            edge.failures += flow.failures
            if not (minute := minutes.get(flow.minute)):
                minute = minutes[flow.minute] = Minute(flow.minute)
            minute.calls += calls
            minute.failures += flow.failures
            minute.tokens += flow.input_tokens + flow.output_tokens

    def _agent(self, namespace: str, name: str) -> AgentTraffic:
        if (namespace, name) not in self._agents:
            latencies = [0] * (len(LATENCY_BOUNDS) + 1)
            self._agents[namespace, name] = AgentTraffic(
                namespace, name, [], {}, {}, latencies, 0, 0, 0, 0, 0, []
            )
        return self._agents[namespace, name]
