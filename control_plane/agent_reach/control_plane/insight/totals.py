"""Adds up sidecars' totals into the traffic that one scope may see."""

from __future__ import annotations

from agent_reach.control_plane.insight.belief import is_witness, may_use
from agent_reach.model.insight import LATENCY_BOUNDS, AgentTraffic, Edge, Minute, Traffic
from agent_reach.model.names import SidecarIdentity, within
from agent_reach.model.policy import Policy
from agent_reach.model.reports import Flow, Load, owner_of, stands_for_call


class TrafficSum:
    def __init__(self, policy: Policy, scope: str) -> None:
        self._policy, self._scope = policy, scope
        self._agents: dict[tuple[str, str], AgentTraffic] = {}
        self._minutes: dict[tuple[str, str, int], Minute] = {}
        self._edges: dict[tuple[str, str, str, str], Edge] = {}

    def add(self, sidecar: SidecarIdentity, flows: list[Flow], load: Load) -> None:
        scope = self._scope
        for flow in flows:
            if is_witness(sidecar, flow) and within(owner_of(flow), scope) and stands_for_call(flow, scope):
                self._add_flow(flow)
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
        for agent in self._agents.values():
            agent.minutes.sort(key=lambda minute: minute.start)
        agents = [self._agents[key] for key in sorted(self._agents)]
        return Traffic(window, agents, [self._edges[key] for key in sorted(self._edges)], notes)

    def _add_flow(self, flow: Flow) -> None:
        agent, calls = self._agent(flow.namespace, flow.agent), 0
        for capability, code, count in flow.endings:
            agent.capabilities[capability] = agent.capabilities.get(capability, 0) + count
            agent.codes[code] = agent.codes.get(code, 0) + count
            calls += count
        for bucket, count in enumerate(flow.latencies[: len(agent.latencies)]):
            agent.latencies[bucket] += count
        agent.input_tokens += flow.input_tokens
        agent.output_tokens += flow.output_tokens
        agent.retries += flow.retries

        if not (minute := self._minutes.get(when := (flow.namespace, flow.agent, flow.minute))):
            minute = self._minutes[when] = Minute(flow.minute)
            agent.minutes.append(minute)
        minute.calls += calls
        minute.failures += flow.failures
        minute.tokens += flow.input_tokens + flow.output_tokens

        caller = (flow.caller_namespace, flow.caller) if flow.side == "outbound" else ("", "")
        ends = (*caller, flow.namespace, flow.agent)
        edge = self._edges.setdefault(ends, Edge(*ends, 0, 0))
        edge.calls += calls
        edge.failures += flow.failures

    def _agent(self, namespace: str, name: str) -> AgentTraffic:
        if (namespace, name) not in self._agents:
            latencies = [0] * (len(LATENCY_BOUNDS) + 1)
            self._agents[namespace, name] = AgentTraffic(
                namespace, name, [], {}, {}, latencies, 0, 0, 0, 0, 0, []
            )
        return self._agents[namespace, name]
