"""Assembles one replica of the control plane, and runs it until it is cancelled."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.daemon.data_folder import open_folder, write_addresses
from agent_reach._servers.rpc.serving import check_free
from agent_reach.control_plane.audit import Audit
from agent_reach.control_plane.claims.claim_store import ClaimStore
from agent_reach.control_plane.claims.quota import DEFAULT_MAX_CLAIMS, ClaimQuota
from agent_reach.control_plane.claims.retention import Retention
from agent_reach.control_plane.console.backend import ConsoleBackend
from agent_reach.control_plane.health import ReplicaHealth
from agent_reach.control_plane.identity.authority import LIFETIME, Authority
from agent_reach.control_plane.identity.manager import IdentityManager
from agent_reach.control_plane.identity.own_certificate import OwnCertificate
from agent_reach.control_plane.identity.sessions import Sessions
from agent_reach.control_plane.identity.token_review import TokenReviewer
from agent_reach.control_plane.insight.insight import Insight
from agent_reach.control_plane.insight.relay import Relay, dialable
from agent_reach.control_plane.insight.report_streams import ReportStreams
from agent_reach.control_plane.listener import GrpcListener
from agent_reach.control_plane.policy.revisions import Policies, Seed
from agent_reach.control_plane.registry.distribution import Distribution
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.registry.presence import Presence
from agent_reach.control_plane.registry.reaper import Reaper
from agent_reach.control_plane.registry.rebalancer import Rebalancer
from agent_reach.control_plane.registry.registrar import Registrar
from agent_reach.control_plane.routing.examples.collector import ExamplesCollector
from agent_reach.control_plane.routing.examples.demand import Demand
from agent_reach.control_plane.routing.examples.priority import ActiveSearches
from agent_reach.control_plane.routing.examples.writer import ExamplesWriter
from agent_reach.control_plane.routing.feedback.store import FeedbackStore
from agent_reach.control_plane.routing.indexing.models import Models
from agent_reach.control_plane.routing.metrics import SearchMetrics
from agent_reach.control_plane.services.access import AccessService
from agent_reach.control_plane.services.admin import AdminService
from agent_reach.control_plane.services.claims import ClaimsService
from agent_reach.control_plane.services.console import ConsoleService
from agent_reach.control_plane.services.doctor import DoctorService
from agent_reach.control_plane.services.examples import ExamplesService
from agent_reach.control_plane.services.identity import IdentityService
from agent_reach.control_plane.services.insight import InsightService, ReplicasService, ReportsService
from agent_reach.control_plane.services.policy_copies import PolicyCopies
from agent_reach.control_plane.services.records import RecordsService
from agent_reach.control_plane.services.registry import RegistryService
from agent_reach.control_plane.services.routing import RoutingService
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.epochs import begin_epoch
from agent_reach.control_plane.store.etcd_access import EtcdAccess
from agent_reach.control_plane.store.interface import Store, StoreRefused, StoreUnavailable
from agent_reach.control_plane.store.loops import compact_periodically
from agent_reach.control_plane.store.sqlite import SqliteStore

SQLITE_FILE = "control.sqlite"

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ReplicaSettings:
    """The flags of `reach-control`, by the same names."""

    listen: Address
    mesh_listen: Address
    data: Path
    etcd: Sequence[Address]
    policy: Path | None
    http: Address | None = None
    console_url: str | None = None
    jaeger_url: str | None = None
    reap_after: float
    root: Path | None = None
    certificate_lifetime: timedelta = LIFETIME
    etcd_access: EtcdAccess | None = None
    kubernetes_audience: str | None = None
    max_claims: int = DEFAULT_MAX_CLAIMS


async def run_replica(settings: ReplicaSettings) -> None:
    seed = Seed.read(settings.policy) if settings.policy else None
    check_free(settings.listen, "--listen")
    check_free(settings.mesh_listen, "--mesh-listen")
    open_folder(settings.data, exclusive=not settings.etcd)
    lifetime = settings.certificate_lifetime
    authority = (
        Authority(settings.root, lifetime) if settings.root else Authority.open(settings.data, lifetime)
    )
    store = await _open_store(settings)
    try:
        await _serve(settings, store, authority, seed)
    finally:
        await store.close()


async def _serve(settings: ReplicaSettings, store: Store, authority: Authority, seed: Seed | None) -> None:
    informer, retention, audit = Informer(), Retention(store), Audit(store)
    manager = IdentityManager(authority, store, informer, audit, settings.data)
    tokens, certificate = manager.tokens, OwnCertificate(authority)
    audience = settings.kubernetes_audience
    pods = TokenReviewer.in_cluster(audience, lambda: informer.policy) if audience else None
    policies = Policies(store)
    policy_copies = PolicyCopies(authority, policies, informer)
    registrar, presence = Registrar(store, informer), Presence(store, informer)
    distribution = Distribution(informer, policy_copies.sealed)
    demand, grace = Demand(informer), settings.reap_after
    models = Models(store, informer, demand, grace=grace, invalidate_matches=distribution.invalidate_matches)
    report_streams = ReportStreams()
    insight = Insight(Relay(report_streams, manager.replica_status, certificate), informer)

    async def prepare_store() -> None:
        await manager.claim_store()
        await begin_epoch(store)
        if informer.loaded.is_set():
            await policies.put_back(informer.policy_record)
        elif seed:
            await policies.seed(seed)

    searches, search_metrics = ActiveSearches(), SearchMetrics()
    health = ReplicaHealth(informer, models, store, search_metrics, distribution.lag)
    console = asyncio.Future[ConsoleBackend]()
    async with _serving_http(settings.http, health, console) as others, asyncio.TaskGroup() as tasks:
        tasks.create_task(informer.follow(store, prepare_store))
        # Nothing listens before the informer has loaded, so no caller can be shown an empty mesh.
        await informer.loaded.wait()
        presence_task = tasks.create_task(presence.run())
        tasks.create_task(Reaper(store, informer, settings.reap_after).run())
        tasks.create_task(compact_periodically(store))
        tasks.create_task(retention.run())
        tasks.create_task(ExamplesWriter(store, informer, demand, searches).run())
        tasks.create_task(ExamplesCollector(store, informer, demand, grace).run())

        credentials = certificate.server_credentials
        public = GrpcListener(settings.listen, "--listen", credentials(mutual=False))
        mesh = GrpcListener(
            settings.mesh_listen, "--mesh-listen", credentials(mutual=True), manager.interceptor
        )
        advertised = await asyncio.to_thread(dialable, mesh.address, settings.etcd)
        sessions = Sessions(authority)
        rebalancer = Rebalancer(informer, distribution, lambda: models.is_serving)
        admin = AdminService(manager, informer, distribution, registrar, policies)
        feedback = FeedbackStore(store, informer)
        routing = RoutingService(tokens, informer, models, feedback, search_metrics, searches)
        public.add(
            admin,
            RecordsService(manager, store, informer),
            AccessService(manager, informer, audit),
            ExamplesService(tokens, informer, demand),
            InsightService(tokens, insight),
            ConsoleService(tokens, sessions, settings.console_url or others.get("http")),
        )
        mesh.add(
            RegistryService(registrar, presence, distribution, certificate, policy_copies, rebalancer),
            ClaimsService(ClaimStore(store, ClaimQuota(store, settings.max_claims), retention), informer),
            ReportsService(report_streams),
            ReplicasService(report_streams),
        )
        doctor = DoctorService(tokens, store, informer, models)
        identity = IdentityService(manager, mesh.address, pods)
        console.set_result(
            ConsoleBackend(
                sessions, tokens, informer, distribution, admin, routing, insight, settings.jaeger_url
            )
        )
        try:
            for listener in (mesh, public):
                listener.add(doctor, routing, identity)
                await listener.start()
            write_addresses(
                settings.data, listen=str(public.address), mesh_listen=str(mesh.address), **others
            )
            manager.write_admin_token()
            tasks.create_task(manager.run(registrar, str(public.address), str(advertised)))
            tasks.create_task(rebalancer.run(manager.replica_status.replicas))
            log.info("Listening on %s, and for sidecars' mutual TLS on %s", public.address, mesh.address)
            health.listening = True
            await models.run()  # only now, since its imports would slow the start
        finally:
            presence_task.cancel()  # first, so that the streams which end here leave no sidecar suspect
            await asyncio.gather(public.stop(), mesh.stop())


@contextlib.asynccontextmanager
async def _serving_http(
    address: Address | None, health: ReplicaHealth, console: asyncio.Future[ConsoleBackend]
) -> AsyncIterator[dict[str, str]]:
    """Yields the entry for `write_addresses`. A replica without `--http` does not import the server."""
    if address is None:
        yield {}
        return
    from agent_reach.control_plane.asgi_server import serving_asgi
    from agent_reach.control_plane.http_app import HttpApp

    async with serving_asgi(HttpApp(health, console), address, "--http") as bound:
        yield {"http": f"http://{bound}"}


async def _open_store(settings: ReplicaSettings) -> Store:
    if not settings.etcd:
        return await SqliteStore.open(settings.data / SQLITE_FILE)
    from agent_reach.control_plane.store.etcd import EtcdStore  # its stubs are slow to import

    store = EtcdStore(settings.etcd, settings.etcd_access)
    try:
        await store.get(layout.ROOT)
    except StoreRefused:
        await store.close()
        raise
    except StoreUnavailable:
        pass  # an etcd that is down is waited for
    return store
