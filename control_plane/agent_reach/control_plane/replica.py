"""Assembles one replica of the control plane, and runs it until it is cancelled."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.daemon.data_folder import open_folder, write_addresses
from agent_reach._servers.daemon.probes import serving_probes
from agent_reach._servers.rpc.serving import check_free
from agent_reach.control_plane.audit import Audit
from agent_reach.control_plane.claims.claim_store import ClaimStore
from agent_reach.control_plane.claims.quota import DEFAULT_MAX_CLAIMS, Quota
from agent_reach.control_plane.claims.retention import Retention
from agent_reach.control_plane.console.frontend import Backend, ConsoleFrontend
from agent_reach.control_plane.console.sessions import Sessions
from agent_reach.control_plane.health import ReplicaHealth
from agent_reach.control_plane.identity.authority import LIFETIME, Authority
from agent_reach.control_plane.identity.manager import IdentityManager
from agent_reach.control_plane.identity.own_certificate import OwnCertificate
from agent_reach.control_plane.identity.token_review import TokenReviewer
from agent_reach.control_plane.insight.insight import Insight
from agent_reach.control_plane.insight.replicas import Replicas, dialable
from agent_reach.control_plane.insight.sidecars import Sidecars
from agent_reach.control_plane.listener import Listener
from agent_reach.control_plane.policy.revisions import Policies, Seed
from agent_reach.control_plane.registry.distribution import Distribution
from agent_reach.control_plane.registry.mirror import Mirror
from agent_reach.control_plane.registry.presence import Presence
from agent_reach.control_plane.registry.reaper import Reaper
from agent_reach.control_plane.registry.rebalancer import Rebalancer
from agent_reach.control_plane.registry.registrar import Registrar
from agent_reach.control_plane.routing.examples.collector import ExamplesCollector
from agent_reach.control_plane.routing.examples.demand import Demand
from agent_reach.control_plane.routing.examples.priority import OpenSearches
from agent_reach.control_plane.routing.examples.writer import ExamplesWriter
from agent_reach.control_plane.routing.feedback.store import FeedbackStore
from agent_reach.control_plane.routing.indexing.models import Models
from agent_reach.control_plane.services.access import AccessService
from agent_reach.control_plane.services.admin import AdminService
from agent_reach.control_plane.services.claims import ClaimsService
from agent_reach.control_plane.services.doctor import DoctorService
from agent_reach.control_plane.services.examples import ExamplesService
from agent_reach.control_plane.services.identity import IdentityService
from agent_reach.control_plane.services.insight import InsightService
from agent_reach.control_plane.services.policy_copies import PolicyCopies
from agent_reach.control_plane.services.records import RecordsService
from agent_reach.control_plane.services.registry import RegistryService
from agent_reach.control_plane.services.routing import RoutingService
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.epochs import begin_epoch
from agent_reach.control_plane.store.etcd_access import EtcdAccess
from agent_reach.control_plane.store.interface import Store, StoreRefused, StoreUnavailable
from agent_reach.control_plane.store.sqlite import SqliteStore
from agent_reach.control_plane.store.upkeep import compact_for_ever
from agent_reach.v1.access_pb2_grpc import add_AccessServicer_to_server
from agent_reach.v1.admin_pb2_grpc import add_AdminServicer_to_server
from agent_reach.v1.claims_pb2_grpc import add_ClaimsServicer_to_server
from agent_reach.v1.console_pb2_grpc import add_ConsoleServicer_to_server
from agent_reach.v1.doctor_pb2_grpc import add_DoctorServicer_to_server
from agent_reach.v1.examples_pb2_grpc import add_ExamplesServicer_to_server
from agent_reach.v1.identity_pb2_grpc import add_IdentityServicer_to_server
from agent_reach.v1.insight_pb2_grpc import (
    add_InsightServicer_to_server,
    add_ReplicasServicer_to_server,
    add_ReportsServicer_to_server,
)
from agent_reach.v1.records_pb2_grpc import add_RecordsServicer_to_server
from agent_reach.v1.registry_pb2_grpc import add_RegistryServicer_to_server
from agent_reach.v1.routing_pb2_grpc import add_RoutingServicer_to_server

SQLITE_FILE = "control.sqlite"

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Settings:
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


async def run_replica(settings: Settings) -> None:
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


async def _serve(settings: Settings, store: Store, authority: Authority, seed: Seed | None) -> None:
    mirror, retention, audit = Mirror(), Retention(store), Audit(store)
    office = IdentityManager(authority, store, mirror, audit, settings.data)
    tokens, certificate = office.tokens, OwnCertificate(authority)
    audience = settings.kubernetes_audience
    pods = TokenReviewer.in_cluster(audience, lambda: mirror.policy) if audience else None
    policies = Policies(store)
    policy_copies = PolicyCopies(authority, policies, mirror)
    registrar, presence = Registrar(store, mirror), Presence(store, mirror)
    distribution = Distribution(mirror, policy_copies.sealed)
    demand, grace = Demand(mirror), settings.reap_after
    models = Models(store, mirror, demand, grace=grace, outdate_matches=distribution.outdate_matches)
    reporting = Sidecars()
    replicas = Replicas(reporting, office.roll_call, certificate)
    insight = Insight(replicas, mirror)

    async def prepare_store() -> None:
        await office.claim_store()
        await begin_epoch(store)
        if mirror.loaded.is_set():
            await policies.put_back(mirror.policy_record)
        elif seed:
            await policies.seed(seed)

    searches = OpenSearches()
    vitals = ReplicaHealth(mirror, models, store, searches, distribution.lag)
    console = ConsoleFrontend()
    probes = serving_probes(
        settings.http, readiness=vitals.readiness, metrics=vitals.metrics, other_paths=console.handle
    )
    async with probes as others, asyncio.TaskGroup() as tasks:
        tasks.create_task(mirror.follow(store, prepare_store))
        # Nothing listens before the mirror has loaded, so no caller can be shown an empty mesh.
        await mirror.loaded.wait()
        attending = tasks.create_task(presence.run())
        tasks.create_task(Reaper(store, mirror, settings.reap_after).run())
        tasks.create_task(compact_for_ever(store))
        tasks.create_task(retention.run())
        tasks.create_task(ExamplesWriter(store, mirror, demand, searches).run())
        tasks.create_task(ExamplesCollector(store, mirror, demand, grace).run())

        public = Listener(settings.listen, "--listen", certificate.server_credentials(mutual=False))
        mesh = Listener(
            settings.mesh_listen, "--mesh-listen", certificate.server_credentials(mutual=True), office.gate
        )
        admin = AdminService(office, mirror, distribution, registrar, policies)
        public.add("Admin", add_AdminServicer_to_server, admin)
        public.add("Records", add_RecordsServicer_to_server, RecordsService(office, store, mirror))
        public.add("Access", add_AccessServicer_to_server, AccessService(office, mirror, audit))
        public.add("Examples", add_ExamplesServicer_to_server, ExamplesService(tokens, mirror, demand))
        spreader = Rebalancer(mirror, distribution, lambda: models.is_serving)
        registry = RegistryService(registrar, presence, distribution, certificate, policy_copies, spreader)
        mesh.add("Registry", add_RegistryServicer_to_server, registry)
        ledger = ClaimStore(store, Quota(store, settings.max_claims), retention)
        mesh.add("Claims", add_ClaimsServicer_to_server, ClaimsService(ledger, mirror))
        public.add("Insight", add_InsightServicer_to_server, InsightService(tokens, insight))
        mesh.add("Reports", add_ReportsServicer_to_server, reporting)
        mesh.add("Replicas", add_ReplicasServicer_to_server, replicas)
        for_replicas = await asyncio.to_thread(dialable, mesh.address, settings.etcd)
        identity = IdentityService(office, mesh.address, pods)
        routing = RoutingService(tokens, mirror, models, FeedbackStore(store, mirror), searches)
        doctor = DoctorService(tokens, store, mirror, models)
        backend = Backend(
            Sessions(authority), tokens, mirror, distribution, admin, routing, insight, settings.jaeger_url
        )
        console.open(backend, settings.console_url or others.get("http"))
        public.add("Console", add_ConsoleServicer_to_server, console)
        try:
            for listener in (mesh, public):
                listener.add("Doctor", add_DoctorServicer_to_server, doctor)
                listener.add("Routing", add_RoutingServicer_to_server, routing)
                listener.add("Identity", add_IdentityServicer_to_server, identity)
                await listener.start()
            write_addresses(
                settings.data, listen=str(public.address), mesh_listen=str(mesh.address), **others
            )
            office.write_admin_token()
            tasks.create_task(office.run(registrar, str(public.address), str(for_replicas)))
            tasks.create_task(spreader.run(office.roll_call.replicas))
            log.info("Listening on %s, and for sidecars' mutual TLS on %s", public.address, mesh.address)
            vitals.listening = True
            await models.run()  # only now, since its imports would slow the start
        finally:
            attending.cancel()  # first, so that the streams which end here leave no sidecar suspect
            await asyncio.gather(public.stop(), mesh.stop())


async def _open_store(settings: Settings) -> Store:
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
