"""Runs `doctor`'s checks on a sidecar and on each control plane replica, even if some are down."""

import time
from concurrent.futures import ThreadPoolExecutor

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.model.checkup import Checkup, Finding, failing_agent, unchecked
from agent_reach._servers.rpc.checkup import replica_findings, unreached_replica
from agent_reach._servers.rpc.token import Token
from agent_reach.errors import Forbidden, ReachError
from agent_reach.reachctl.clients.control import ControlClient
from agent_reach.reachctl.clients.discovery import MeshClient
from agent_reach.sidecar.doctor.command import ask_sidecar

_START_REPLICA = (
    "Check --control, and that the replica is up. It does not listen until its store answers: read its log. "
    "If a certificate is refused, check the clocks."
)
_USE_ANOTHER_TOKEN = "Give --token-file a current token of this mesh."


def run_checks(mesh: MeshClient) -> Checkup:
    if not mesh.has_control:
        return ask_sidecar(mesh.sidecar_url)
    replicas, token = mesh.control_access
    with ThreadPoolExecutor() as threads:
        asking = threads.submit(ask_sidecar, mesh.sidecar_url) if mesh.sidecar_url else None
        answers = list(threads.map(lambda replica: _ask_replica(replica, token), replicas))
    seen = asking.result() if asking else Checkup([], [])
    # The sidecar's findings come first, since it knows more of its own agents than the registry does.
    findings = seen.findings + [finding for _, found in answers for finding in found]
    if control := next((control for control, _ in answers if control), None):
        findings += _registry(control, seen.sidecar)
    findings += unchecked("Only a sidecar can dial its peers. Give one with --url.", "peer")
    findings += unchecked("This needs the control plane, or a sidecar's --url.", "agent", "sidecar")
    return Checkup.of(findings, seen.sidecar)


def _ask_replica(replica: Address, token: Token) -> tuple[ControlClient | None, list[Finding]]:
    try:
        control = ControlClient([replica], token)
        asked_at = time.time()
        reply = control.check()
    except ReachError as error:
        advice = _USE_ANOTHER_TOKEN if isinstance(error, Forbidden) else _START_REPLICA
        return None, unreached_replica(f"Asking {replica} failed. {error.detail}", advice, str(replica))
    return control, [
        Finding("control_plane", "ok", f"The replica at {replica} answers.", subject=str(replica)),
        *replica_findings(reply, asked_at=asked_at, heard_at=time.time(), asker="this machine"),
    ]


def _registry(control: ControlClient, asked_sidecar: str) -> list[Finding]:
    try:
        sidecars, agents = control.sidecars(), control.agents()
    except ReachError as error:
        return [Finding("control_plane", "broken", error.detail, _START_REPLICA)]
    findings = [failing_agent(agent.key, agent.sidecar) for agent in agents if agent.status == "unhealthy"]
    # A silent sidecar with no agents has simply exited, as in a finished Job.
    findings += [
        Finding(
            "sidecar",
            "broken",
            f"The control plane does not hear from sidecar {one.id} on {one.hostname} ({one.address}), "
            "so its instances are suspect.",
            "Check that it runs and reaches the control plane: run `reach-sidecar-doctor` beside it.",
            one.id,
        )
        for one in sidecars
        if one.instances and not one.live
    ]
    if asked_sidecar and all(one.id != asked_sidecar for one in sidecars):
        findings.append(
            Finding(
                "sidecar",
                "warning",
                f"Sidecar {asked_sidecar} is in another mesh, or outside the token's scope.",
                "Check --url against --control and --token-file.",
            )
        )
    healthy, live = sum(agent.status == "healthy" for agent in agents), sum(one.live for one in sidecars)
    return [
        *findings,
        Finding("agent", "ok", f"Healthy instances in the registry: {healthy} of {len(agents)}."),
        Finding("sidecar", "ok", f"Sidecars that the control plane hears from: {live}."),
    ]
