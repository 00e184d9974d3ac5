"""Dials the sidecars that this one has routes to, afresh: an open link outlives a new firewall rule."""

from __future__ import annotations

import asyncio
import random
import socket
import ssl
from collections.abc import Iterable
from typing import NamedTuple

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.model.checkup import Finding
from agent_reach._servers.model.identity import sidecar_dns_name
from agent_reach.sidecar.routing.instance import Instance

_STEP_SECONDS = 3
_MAX_DIALLED = 200


class Peer(NamedTuple):
    id: str
    address: Address
    agent: str  # one that it hosts, to name it in messages
    heard: bool | None  # whether the control plane hears from it; None while that is unknown

    def __str__(self) -> str:
        return f"The sidecar of `{self.agent}` at {self.address}"

    def broken(self, what: str, advice: str) -> Finding:
        return Finding("peer", "broken", f"{self} {what}", advice, self.id)


async def check_peers(remote: Iterable[Instance], tls: ssl.SSLContext, *, connected: bool) -> list[Finding]:
    peers = [
        Peer(
            one.sidecar_id, Address.parse(one.address), one.agent.name, not one.suspect if connected else None
        )
        for one in {instance.sidecar_id: instance for instance in remote}.values()
    ]
    if not peers:
        return [Finding("peer", "ok", "This sidecar has no route to another.")]
    dialled = random.sample(peers, _MAX_DIALLED) if len(peers) > _MAX_DIALLED else peers
    findings = [found for found in await asyncio.gather(*(_dial(peer, tls) for peer in dialled)) if found]
    if answered := len(dialled) - len(findings):
        sample = f", drawn at random from {len(peers)}" if len(dialled) < len(peers) else ""
        findings.append(
            Finding("peer", "ok", f"Other sidecars answer: {answered} of {len(dialled)}{sample}.")
        )
    return findings


async def _dial(peer: Peer, tls: ssl.SSLContext) -> Finding | None:
    try:
        async with asyncio.timeout(_STEP_SECONDS):
            reader, writer = await asyncio.open_connection(*peer.address)
    except OSError as error:
        return _not_connected(peer, error)
    try:
        async with asyncio.timeout(_STEP_SECONDS):
            await writer.start_tls(tls, server_hostname=sidecar_dns_name(peer.id))
            # TLS 1.3 refuses a client only after the handshake, so wait for the link's welcome.
            await reader.readexactly(1)
    except (OSError, EOFError) as error:
        return _not_welcomed(peer, error)
    finally:
        writer.transport.abort()
    return None


def _not_connected(peer: Peer, error: OSError) -> Finding:
    port = peer.address.port
    if isinstance(error, socket.gaierror):
        return peer.broken("has a name that does not resolve.", "Check its --advertise, and DNS from here.")
    if isinstance(error, ConnectionRefusedError):
        advice = "It is probably down: start it, and read its log."
        if peer.heard:
            advice = (
                "The control plane still hears from it. Unless it has only just stopped, check its --peer "
                f"and --advertise, and for a rule that rejects TCP port {port}."
            )
        return peer.broken("refused the connection.", advice)
    what = (
        "is silent" if isinstance(error, TimeoutError) else f"cannot be reached ({error.strerror or error})"
    )
    allow = f"Allow TCP port {port} between sidecars: out of this pod or host, and into that one."
    if peer.heard:
        return peer.broken(
            f"{what}, yet the control plane hears from it. "
            f"A network policy or firewall is probably blocking port {port}.",
            allow,
        )
    if peer.heard is None:
        return peer.broken(
            f"{what}. Without the control plane, a lost host cannot be told from a blocked port.",
            f"Check that it is up. {allow}",
        )
    return peer.broken(
        f"{what}, and the control plane does not hear from it either.",
        "Its pod or host is probably gone. Start it again, or wait for its routes to be removed.",
    )


def _not_welcomed(peer: Peer, error: Exception) -> Finding:
    if isinstance(error, TimeoutError):
        return peer.broken(
            "took the connection, then said nothing.",
            "It is frozen or short of CPU, or a proxy holds the port. Check its limits, or restart it.",
        )
    if isinstance(error, ssl.SSLCertVerificationError):
        return peer.broken(
            f"showed a certificate that is not valid for it ({error.verify_message}).",
            "Another program may have its address now. If the dates are at fault, check both clocks.",
        )
    return peer.broken(
        "took the connection, then hung up.",
        "It is stopping, is no sidecar, or refuses this one's certificate. "
        "Check that this sidecar is not revoked, and both clocks.",
    )
