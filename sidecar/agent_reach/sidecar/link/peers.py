"""Opens a link to each sidecar on demand, and drops those that fall silent or idle."""

from __future__ import annotations

import asyncio
import functools
import ssl
import time
from collections.abc import Callable

import msgspec

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.model.identity import SidecarIdentity, sidecar_dns_name
from agent_reach.errors import DeadlineExceeded, Unavailable
from agent_reach.sidecar.base.timers import Timers
from agent_reach.sidecar.link.client import ClientEnd
from agent_reach.sidecar.link.listener import Listener
from agent_reach.sidecar.link.messages import Message, Ping, Reply, ToClient
from agent_reach.sidecar.link.peer_auth import PeerAuth
from agent_reach.sidecar.link.wire import Wire

_DECODER = msgspec.msgpack.Decoder(list[tuple[int, ToClient]])
_TICK_SECONDS = 0.25
_PING_TICKS = 4
_DEAD_TICKS = 24
_KEEP_ALIVE_TICKS = 60
_IDLE_TICKS = 240


class _MonitoredLink:
    def __init__(self, wire: Wire, link: ClientEnd) -> None:
        self.wire, self.link = wire, link
        self._silent = self._idle = self._last_id = 0

    def retire(self) -> None:
        self.link.usable = False

    def tick(self) -> bool:
        """Returns whether the link is still worth keeping."""
        link, wire = self.link, self.wire
        self._idle = 0 if link.pending or link.last_id != self._last_id else self._idle + 1
        # Silence adds up across calls, or short timeouts would keep a dead link for ever.
        self._silent = 0 if wire.received_data else self._silent + bool(self._silent or not self._idle)
        self._last_id, wire.received_data = link.last_id, False
        if self._silent > _DEAD_TICKS or self._idle > _IDLE_TICKS or not (link.usable or link.pending):
            wire.abort()
            return False
        link.acknowledge()
        if self._silent and self._silent % _PING_TICKS == 0:
            link.send(0, Ping(), 0)
        return True


class Peers:
    def __init__(
        self,
        identity: SidecarIdentity,
        peer_auth: PeerAuth,
        client_tls: Callable[[], ssl.SSLContext],
        listener: Listener,
        timers: Timers,
        on_loads: Callable[[str, dict[str, float]], None],
    ) -> None:
        """`client_tls` is called for each link, since a renewed certificate has a new context."""
        self._peer_auth, self._client_tls = peer_auth, client_tls
        self._timers, self._on_loads = timers, on_loads
        self._loop = asyncio.get_running_loop()
        self._dialing: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._monitored: list[_MonitoredLink] = []

        self._local = ClientEnd(lambda *_: None, timers, functools.partial(on_loads, identity.id))
        server = listener.accept_local(
            identity, lambda call_id, message, _: self._local.receive(call_id, message)
        )
        self._local.send = lambda call_id, message, _: server.receive(call_id, message)
        self._links = {identity.id: self._local}
        self._tick()

    @property
    def pending(self) -> int:
        return self._local.pending + sum(monitored.link.pending for monitored in self._monitored)

    def ready(self, sidecar_id: str) -> ClientEnd | None:
        link = self._links.get(sidecar_id)
        return link if link and link.usable else None

    async def request(
        self,
        sidecar_id: str,
        address: str,
        message: Message,
        connect_timeout: float,
        deadline: float | None = None,
        late: Callable[[Reply], None] | None = None,
    ) -> Reply:
        """Connects if need be, then requests. With no `deadline`, the reply gets `connect_timeout` too.

        Raises what `connect` and `ClientEnd.request` do.
        """
        link = self.ready(sidecar_id) or await self.connect(sidecar_id, address, connect_timeout)
        return await link.request(message, 0, deadline or time.monotonic() + connect_timeout, late)

    async def connect(self, sidecar_id: str, address: str, timeout: float) -> ClientEnd:
        """A usable link. Callers share one attempt. Any error means that nothing was sent."""
        key = sidecar_id, address
        if key not in self._dialing:
            self._dialing[key] = self._loop.create_task(self._dial(sidecar_id, address, timeout))
        dialing = self._dialing[key]
        await asyncio.wait([dialing], timeout=timeout)
        if link := self.ready(sidecar_id):
            return link
        reason = dialing.exception() if dialing.done() else TimeoutError()
        if isinstance(reason, TimeoutError):
            raise DeadlineExceeded(
                f"The sidecar at {address} did not accept a connection within `timeout.connect` "
                f"({timeout:.3g}s). "
                "Check that it is up, and that the network lets sidecars reach each other.",
                outcome="not_started",
                limit="connect",
            )
        raise Unavailable(
            f"Cannot reach the sidecar at {address} ({reason or 'it hung up'}). Check that it is up."
        )

    async def _dial(self, sidecar_id: str, address: str, timeout: float) -> None:
        wire = Wire(_DECODER, lambda _: link)
        link = ClientEnd(wire.send, self._timers, functools.partial(self._on_loads, sidecar_id))
        task = asyncio.current_task()
        assert task
        task.add_done_callback(
            lambda done: done.cancelled() or done.exception()
        )  # it may have no waiter left
        try:
            async with asyncio.timeout(timeout):
                host, port = Address.parse(address)
                name = sidecar_dns_name(sidecar_id)
                await self._loop.create_connection(
                    lambda: wire, host, port, ssl=self._client_tls(), server_hostname=name
                )
                # TLS 1.3 reports a refused client certificate only after the handshake.
                if await link.welcomed and link.usable:
                    monitored = _MonitoredLink(wire, link)
                    if not self._peer_auth.admit(wire, sidecar_id, monitored.retire):
                        wire.abort()
                        raise ConnectionRefusedError("it was revoked")
                    self._links[sidecar_id] = link
                    self._monitored.append(monitored)
                else:
                    wire.abort()
        except TimeoutError:
            wire.abort()
            raise
        finally:
            del self._dialing[sidecar_id, address]

    def _tick(self, count: int = 0) -> None:
        self._local.acknowledge()
        if count % _KEEP_ALIVE_TICKS == 0:
            for link in (self._local, *(monitored.link for monitored in self._monitored)):
                link.keep_streams_alive()
        for ended in [monitored for monitored in self._monitored if not monitored.tick()]:
            self._monitored.remove(ended)
            self._peer_auth.forget(ended.wire)
        self._links = {sidecar_id: link for sidecar_id, link in self._links.items() if link.usable}
        self._loop.call_later(_TICK_SECONDS, self._tick, count + 1)
