"""Wires together the parts of a sidecar that has joined, and runs them."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import socket
import time
from importlib import metadata
from pathlib import Path
from typing import Final

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.daemon.waiting import poll_until
from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.errors import Unavailable
from agent_reach.sidecar.base.config import Config
from agent_reach.sidecar.base.state_file import State, load_state, save_state
from agent_reach.sidecar.base.timers import Timers
from agent_reach.sidecar.base.ttl_store import TtlStore
from agent_reach.sidecar.context.accounts import Accounts
from agent_reach.sidecar.context.caller import Callers
from agent_reach.sidecar.context.conversation import Signatures
from agent_reach.sidecar.context.ledger import Ledger
from agent_reach.sidecar.control.connection import ControlConnection
from agent_reach.sidecar.control.credentials import Credentials
from agent_reach.sidecar.control.publisher import Publisher
from agent_reach.sidecar.frontends.interface import Readiness, Status
from agent_reach.sidecar.hosting.endpoint_rules import EndpointRules
from agent_reach.sidecar.hosting.preflight import Preflight
from agent_reach.sidecar.hosting.registrations import Registrations
from agent_reach.sidecar.idempotency.claims import Claims
from agent_reach.sidecar.idempotency.deduplicator import Deduplicator
from agent_reach.sidecar.idempotency.sticky_targets import StickyTargets
from agent_reach.sidecar.inbound.pipeline import Inbound
from agent_reach.sidecar.inbound.service import PeerService
from agent_reach.sidecar.link.listener import Listener
from agent_reach.sidecar.link.peers import Peers
from agent_reach.sidecar.outbound.pipeline import Outbound
from agent_reach.sidecar.outbound.ranking import Ranker
from agent_reach.sidecar.outbound.resolve import Resolver
from agent_reach.sidecar.outbound.selection import Selector
from agent_reach.sidecar.outbound.sender import Sender
from agent_reach.sidecar.outbound.tasks import Tasks
from agent_reach.sidecar.route_sync import RouteSync
from agent_reach.sidecar.routing.lookup import Lookup
from agent_reach.sidecar.routing.matcher import Matcher
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.sidecar.telemetry.outputs import Outputs
from agent_reach.sidecar.telemetry.recorder import Recorder
from agent_reach.sidecar.telemetry.reporter import Reporter, keep_answering
from agent_reach.sidecar.telemetry.stats import Stats
from agent_reach.v1.registry_pb2 import Hello, RouteUpdate

log = logging.getLogger(__name__)

_NOT_JOINED = SidecarIdentity("bypass", "")
_CLEANUP_SECONDS = 1


class _PeerPort(State):
    port: int


class App:
    def __init__(
        self,
        folder: Path,
        credentials: Credentials,
        control: ControlConnection,
        rules: EndpointRules,
        config: Config,
        outputs: Outputs,
    ) -> None:
        self.identity = identity = credentials.identity or _NOT_JOINED
        self.folder, self._credentials, self._control = folder, credentials, control
        self.table = table = RouteTable()
        self._ledger, timers = Ledger(), Timers()
        self.recorder, self.stats = Recorder(), Stats(table)
        self.recorder.sinks.append(self.stats.add)
        self._publisher = Publisher(control)
        self.preflight = Preflight(identity, rules, config)
        self.registrations = Registrations(
            folder / "agents", identity, self.preflight, table, self._publisher
        )
        self._reporter = Reporter(self.recorder, table, self.registrations.hosted)
        self.recorder.sinks += outputs.sinks
        self.routes = RouteSync(folder / "routes.json", identity, table, self.registrations, self._publisher)

        self._claims, self._results = Claims(control), TtlStore(folder / "results.sqlite")
        deduplicator = Deduplicator(self._claims, self._results)
        signatures = Signatures(credentials.derive_secret(b"conversation"))
        hosted = self.registrations.hosted
        self.inbound = Inbound(identity.id, hosted, table, deduplicator, self.recorder, signatures)
        service = PeerService(self.inbound, hosted, table, self._ledger, deduplicator, timers)
        self._listener = Listener(service, credentials.peer_auth)
        self.registrations.on_load = self._listener.announce_load

        self._peers = deduplicator.peers = Peers(
            identity,
            credentials.peer_auth,
            lambda: credentials.client_tls,
            self._listener,
            timers,
            table.set_loads,
        )
        self.accounts = Accounts(self._ledger, self._peers, table, identity.id)
        self.matcher = Matcher(table, control, self._publisher)
        self.lookup = Lookup(table, identity.home)
        self.callers = Callers(identity, self.inbound.active, outputs.sampler)
        resolver, ranker = Resolver(table, self.lookup), Ranker(table, self.matcher, self.accounts)
        sticky = StickyTargets(self._claims, table, identity.home)
        sender = Sender(resolver, self.accounts, self._peers)
        self.outbound = Outbound(resolver, Selector(resolver, ranker, sticky), sender, self.recorder)
        self.tasks = Tasks(folder / "tasks.sqlite", self.outbound, self._claims)

    async def start(self, peer: Address, advertise: Address | None, tasks: asyncio.TaskGroup) -> None:
        """Starts from what is on disk, so that it needs no control plane."""
        self.routes.restore()
        self.registrations.restore()
        await self.tasks.resume()
        tasks.create_task(self._clean_up_periodically())
        if self.identity is _NOT_JOINED:
            log.warning("Serving only the --bypass routes. Restart this sidecar to join the mesh.")
            return
        port = await self._listen(peer)
        public = advertise or Address(peer.host, port)
        if not public.is_wildcard:
            self.table.own_address = str(public)

        def hello() -> Hello:
            return Hello(
                peer_host="" if public.is_wildcard else public.host,
                peer_port=public.port,
                version=metadata.version("agent-reach-mesh"),
                hostname=socket.gethostname(),
                policy=self.routes.policy,
                held_digests=self.routes.held_digests(),
            )

        tasks.create_task(self._control.follow(hello, self._apply))
        tasks.create_task(keep_answering(self._control, self._reporter.answer))
        tasks.create_task(self._claims.keep_releasing())
        tasks.create_task(self._publisher.run())
        tasks.create_task(self.routes.keep_saving())

    async def drain(self, seconds: float) -> None:
        """Leaves the routes, then waits for running calls. They can still call others meanwhile."""
        self.inbound.draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.registrations.withdraw_all()
                while any(one.running for one in self.registrations.hosted.values()) or self.inbound.active:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)

    async def close(self, seconds: float) -> None:
        """Waits for the chains whose first caller has left, which still need their accounts."""
        await poll_until(lambda: not self._ledger.accounts, seconds)
        await asyncio.gather(self._listener.close(grace=1), self._claims.release_all())
        await self.registrations.close()

    def metrics(self) -> bytes:
        from agent_reach.sidecar.telemetry.metrics import render_metrics  # loaded only if it is scraped

        self.recorder.flush()
        hosted, connected = self.registrations.hosted.values(), self._control.session is not None
        return render_metrics(self.stats, self.table, hosted, connected)

    @property
    def draining(self) -> bool:
        return self.inbound.draining

    def readiness(self) -> Readiness:
        if self.inbound.draining:
            raise Unavailable("The sidecar is shutting down.")
        connection: Final = "connected" if self._control.session else "disconnected"
        return Readiness(True, self.identity.id, self.identity.scope, connection, self.routes.policy.revision)

    def status(self) -> Status:
        hosted = self.registrations.hosted.values()
        return Status(
            outbound_calls=max(self._peers.pending, sum(i.inflight for i in self.table.instances.values())),
            inbound_calls=sum(one.inflight for one in hosted),
            queued_calls=sum(one.queued for one in hosted),
            context_handles=len(self.inbound.active),
            chain_accounts=len(self._ledger.accounts),
            running_tasks=len(self.tasks.running),
            kept_results=self._listener.results_kept,
        )

    def _apply(self, update: RouteUpdate) -> None:
        self.routes.apply(update)
        if update.snapshot or update.matches_changed:
            self.matcher.clear_cache()

    async def _listen(self, peer: Address) -> int:
        """Takes the same free port as last time if it can, as peers may have no way to learn a new one."""
        file, tls = self.folder / "peer.json", self._credentials.server_tls
        if peer.port == 0 and (last := load_state(file, _PeerPort)):
            with contextlib.suppress(OSError):
                return await self._listener.start(Address(peer.host, last.port), tls)
        try:
            port = await self._listener.start(peer, tls)
        except OSError as error:
            raise peer.cannot_listen(error, "--peer") from None
        save_state(file, _PeerPort(port))
        return port

    async def _clean_up_periodically(self) -> None:
        for count in itertools.count(1):
            await asyncio.sleep(_CLEANUP_SECONDS)
            self._ledger.expire(time.monotonic())
            self._credentials.peer_auth.check_links()
            if self._control.session:
                self.routes.drop_orphans(time.monotonic())
            if count % 60 == 0:
                await asyncio.gather(self._results.expire(), self.tasks.expire())
                self.stats.forget_departed()
