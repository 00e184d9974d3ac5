"""Checks this sidecar, its agents, its peers and the control plane."""

from __future__ import annotations

import asyncio
import time

from agent_reach._servers.model.checkup import Checkup, Finding, failing_agent, unchecked
from agent_reach._servers.rpc.checkup import CHECK_SECONDS, replica_findings, unreached_replica
from agent_reach.errors import Forbidden, ReachError
from agent_reach.sidecar.app import App
from agent_reach.sidecar.control.connection import ControlConnection
from agent_reach.sidecar.control.session import call
from agent_reach.sidecar.doctor.peers import check_peers
from agent_reach.sidecar.hosting.hosted_agent import HostedAgent
from agent_reach.v1.doctor_pb2 import CheckRequest
from agent_reach.v1.doctor_pb2_grpc import DoctorStub

_AGENT_SECONDS = 6
_AGENT_ADVICE = "Start the agent, or correct `endpoint` and `health_check` in its document. Read its log."
_CONTROL_ADVICE = (
    "Check --control, that a replica is up, and that both its ports are open to this sidecar. "
    "A replica does not listen until its store answers. If a certificate is refused, check the clocks."
)


async def examine(app: App | None, control: ControlConnection) -> Checkup:
    """`app` is None until the sidecar has routes."""
    if app is None:
        waiting = Finding(
            "sidecar", "warning", "The sidecar runs, but has no routes yet.", "It needs the control plane."
        )
        later = unchecked("This is checked once the sidecar has routes.", "agent", "peer")
        return Checkup.of([waiting, *later, *await _control_plane(control)])
    own_id = app.identity.id
    remote = [one for one in app.table.instances.values() if one.sidecar_id != own_id]
    agents, peers, plane = await asyncio.gather(
        _agents(app),
        check_peers(remote, control.credentials.client_tls, connected=bool(control.session)),
        _control_plane(control),
    )
    failing = [failing_agent(one.key, one.sidecar_id) for one in remote if not (one.healthy or one.suspect)]
    return Checkup.of([*agents, *failing, _sidecar(app), *peers, *plane], own_id)


def _sidecar(app: App) -> Finding:
    own_id = app.identity.id
    if app.inbound.draining:
        return Finding("sidecar", "warning", f"Sidecar {own_id} is draining, and takes no new calls.")
    routes = len(app.table.instances)
    return Finding("sidecar", "ok", f"Sidecar {own_id} is ready. Instances in its routes: {routes}.")


async def _agents(app: App) -> list[Finding]:
    hosted = dict(app.registrations.hosted)
    problems = dict(zip(hosted, await asyncio.gather(*map(_problem_of, hosted.values())), strict=True))
    findings = [
        Finding("agent", "broken", f"`{key}` is not registered yet. {problem}", _AGENT_ADVICE, key)
        for key, problem in app.registrations.awaited.items()
    ]
    findings += [Finding("agent", "broken", why, _AGENT_ADVICE, key) for key, why in problems.items() if why]
    if not hosted:
        return findings or [Finding("agent", "ok", "This sidecar hosts no agent.")]
    if healthy := sum(not problem for problem in problems.values()):
        findings.append(Finding("agent", "ok", f"This sidecar's agents answer: {healthy} of {len(hosted)}."))
    return findings


async def _problem_of(hosted: HostedAgent) -> str | None:
    try:
        async with asyncio.timeout(_AGENT_SECONDS):
            await hosted.health.probe(full=True)
    except TimeoutError:
        return f"`{hosted.agent.name}` did not answer its health check within {_AGENT_SECONDS} s."
    return hosted.health.problem


async def _control_plane(control: ControlConnection) -> list[Finding]:
    if (session := await control.current_session()) is None:
        return unreached_replica(f"The sidecar is not connected. {control.problem}", _CONTROL_ADVICE)
    asked_at = time.time()
    try:
        reply = await call(DoctorStub(session.channel).Check(CheckRequest(), timeout=CHECK_SECONDS))
    except ReachError as error:
        advice = "Join again with a new token." if isinstance(error, Forbidden) else _CONTROL_ADVICE
        return unreached_replica(error.detail, advice)
    return [
        Finding("control_plane", "ok", "The sidecar is connected to the control plane."),
        *replica_findings(reply, asked_at=asked_at, heard_at=time.time(), asker="the sidecar"),
    ]
