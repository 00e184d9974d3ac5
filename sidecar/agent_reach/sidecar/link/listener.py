"""Accepts links from other sidecars."""

from __future__ import annotations

import asyncio
import ssl

import msgspec

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.daemon.waiting import poll_until
from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.sidecar.link.messages import GoAway, Loads, Send, ToServer
from agent_reach.sidecar.link.peer_auth import PeerAuth
from agent_reach.sidecar.link.server import ServerEnd, Service
from agent_reach.sidecar.link.wire import End, Wire

_DECODER = msgspec.msgpack.Decoder(list[tuple[int, ToServer]])
# A caller pings while it has calls here, and closes a link that has been idle for half of this.
_MAX_SILENCE_SECONDS = 120


class Listener:
    def __init__(self, service: Service, peer_auth: PeerAuth) -> None:
        self._service, self._peer_auth = service, peer_auth
        self._links: dict[str, ServerEnd] = {}
        self._wires: dict[Wire, ServerEnd] = {}
        self._loads: dict[str, float] = {}
        self._server: asyncio.Server | None = None

    @property
    def results_kept(self) -> int:
        return sum(len(link.executions) for link in self._links.values() if link.open)

    async def start(self, address: Address, tls: ssl.SSLContext) -> int:
        """Listens, and returns the port."""
        self._loop = asyncio.get_running_loop()
        self._server = await self._loop.create_server(
            lambda: Wire(_DECODER, self._attach), *address, ssl=tls, ssl_handshake_timeout=10, backlog=1024
        )
        self._sweep()
        return int(self._server.sockets[0].getsockname()[1])

    def accept_local(self, identity: SidecarIdentity, send: Send) -> ServerEnd:
        return ServerEnd(identity, send, lambda: None, self._service, self._links)

    def announce_load(self, key: str, load: float) -> None:
        """Tells the linked sidecars now, and others when they link. Load never goes through the store."""
        if load:
            self._loads[key] = load
        elif not self._loads.pop(key, None):
            return
        for link in self._links.values():
            if link.open and self._service.is_visible(link.peer, key):
                link.send(0, Loads({key: load}), 0)

    async def close(self, grace: float) -> None:
        """Lets callers close their links, so that no call is caught on one as it goes."""
        if self._server:
            self._server.close()
        for wire in self._wires:
            wire.send(0, GoAway(), 0)
        await poll_until(lambda: not any(link.open for link in self._wires.values()), grace)
        for wire in self._wires:
            wire.abort()

    def _attach(self, wire: Wire) -> End | None:
        names = wire.transport.get_extra_info("peercert").get("subjectAltName", ())
        try:
            (peer,) = (SidecarIdentity.from_spiffe_id(name) for kind, name in names if kind == "URI")
        except ValueError:
            return None  # the control plane, which only checks that it can connect
        if not (self._server and self._server.is_serving()):
            return None
        if not self._peer_auth.admit(wire, peer.id, lambda: wire.send(0, GoAway(), 0)):
            return None
        self._wires[wire] = link = ServerEnd(peer, wire.send, wire.abort, self._service, self._links)
        wire.received_data = True
        wire.send(
            0, Loads({k: load for k, load in self._loads.items() if self._service.is_visible(peer, k)}), 0
        )
        return link

    def _sweep(self) -> None:
        for wire, link in list(self._wires.items()):
            if not wire.received_data or not link.open:
                wire.abort()
                del self._wires[wire]
                self._peer_auth.forget(wire)
            wire.received_data = False
        self._loop.call_later(_MAX_SILENCE_SECONDS, self._sweep)
