"""Applies the control plane's updates to the route table, and keeps a copy to start from."""

from __future__ import annotations

import asyncio
import logging
import time
from pathlib import Path

import msgspec

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach._servers.model.policy import POLICY
from agent_reach.errors import ReachError
from agent_reach.sidecar.base.state_file import State, load_state, save_state
from agent_reach.sidecar.control.publisher import Listing, Publisher
from agent_reach.sidecar.hosting.registrations import Registrations
from agent_reach.sidecar.routing.instance import Instance
from agent_reach.sidecar.routing.route_document import RouteDocument
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.v1 import registry_pb2

log = logging.getLogger(__name__)

ORPHAN_SECONDS = 60


class _SavedInstance(msgspec.Struct):
    agent: msgspec.Raw
    sidecar_id: str
    address: str
    healthy: bool
    suspect: bool
    digest: bytes = b""


class _SavedRoutes(State):
    spiffe_id: str
    policy: bytes  # a PolicyRevision as it was sent, with its signature
    own_address: str
    store: tuple[str, int]
    instances: list[_SavedInstance]


class RouteSync:
    def __init__(
        self,
        file: Path,
        identity: SidecarIdentity,
        table: RouteTable,
        registrations: Registrations,
        publisher: Publisher,
    ) -> None:
        self.has_routes = asyncio.Event()
        self.policy = registry_pb2.PolicyRevision()
        self._file, self._identity, self._table = file, identity, table
        self._registrations, self._publisher = registrations, publisher
        self._own: set[str] = set()
        self._documents: dict[str, RouteDocument] = {}  # by key
        self._announced: dict[bytes, RouteDocument] = {}  # by digest
        self._unsaved = asyncio.Event()
        self._store = "", 0  # the epoch and revision of the store that the table reflects
        self._orphans: set[str] = set()
        self._orphans_expire = 0.0

    def restore(self) -> None:
        try:
            saved = load_state(self._file, _SavedRoutes)
            if saved and saved.spiffe_id == self._identity.spiffe_id:
                self._start_from(saved)
        except ReachError as error:
            log.warning("Starting with no routes. %s", error.detail)

    def held_digests(self) -> list[bytes]:
        """For a new stream's hello. Their documents are kept for its snapshot, whatever comes meanwhile."""
        self._announced = {document.digest: document for document in self._documents.values()}
        return list(self._announced)

    def apply(self, update: registry_pb2.RouteUpdate) -> None:
        removed, listed = set(update.removed_keys), {pushed.key for pushed in update.instances}
        behind = update.snapshot and not self._is_up_to_date(update)
        if update.snapshot:
            self._publisher.observe_nothing()
            self._table.own_address = update.own_address or self._table.own_address
            # A wiped or restored store lacks running instances until their sidecars register again.
            self._orphans = self._table.pushed.keys() - listed if behind else set()
            self._orphans_expire = time.monotonic() + ORPHAN_SECONDS
            removed = {*self._table.pushed, *self._own} - listed - self._orphans
            for key in self._orphans:
                self._table.pushed[key].suspect = True
        self._orphans -= listed
        if not self._orphans:
            self._store = update.store_id.partition(" ")[0], update.store_revision
        if update.HasField("policy") and update.policy.applied_at >= self.policy.applied_at:
            self._apply_policy(update.policy)
        for key in removed:
            self._remove(key)
        for pushed in update.instances:
            try:
                self._apply_instance(pushed, outdated=behind)
            except ReachError as error:
                log.error(
                    "Cannot route to `%s`; this sidecar may need an upgrade. %s", pushed.key, error.detail
                )
        if update.version == 1:
            self._announced = {}
        self.has_routes.set()
        self._unsaved.set()

    def drop_orphans(self, now: float) -> None:
        """To be called while the control plane is connected."""
        if self._orphans and now > self._orphans_expire:
            while self._orphans:
                self._remove(self._orphans.pop())
            self._unsaved.set()

    async def keep_saving(self) -> None:
        while True:
            await self._unsaved.wait()
            self._unsaved.clear()
            started = time.monotonic()
            saved = _SavedRoutes(
                self._identity.spiffe_id,
                self.policy.SerializeToString(),
                self._table.own_address,
                self._store,
                [*map(self._to_save, self._table.pushed.values())],
            )
            try:
                await asyncio.to_thread(save_state, self._file, saved)
            except ReachError as error:
                log.warning("The routes will not survive a restart. %s", error.detail)
            # However large the table, saving it takes a small share of the time.
            await asyncio.sleep(min(20 * (time.monotonic() - started), 5))

    def _to_save(self, one: Instance) -> _SavedInstance:
        document = self._documents[one.key]
        text = msgspec.Raw(document.text)
        return _SavedInstance(text, one.sidecar_id, one.address, one.healthy, one.suspect, document.digest)

    def _start_from(self, saved: _SavedRoutes) -> None:
        documents = [RouteDocument(one.digest, bytes(one.agent)) for one in saved.instances]
        # All are read before any is used, so that a damaged file leaves no part of a table.
        self._documents = {document.for_routing.key: document for document in documents}
        self._apply_policy(registry_pb2.PolicyRevision.FromString(saved.policy))
        self._store, self._table.own_address = saved.store, saved.own_address
        for one, document in zip(saved.instances, documents, strict=True):
            instance = Instance(
                document.for_routing, one.sidecar_id, one.address, healthy=one.healthy, suspect=one.suspect
            )
            self._table.put(instance.key, instance, own=False)
        self.has_routes.set()

    def _is_up_to_date(self, snapshot: registry_pb2.RouteUpdate) -> bool:
        """Whether the snapshot's store has every write that the table reflects."""
        epoch, revision = self._store
        current, *earlier = snapshot.store_id.split(" ")
        ends = dict(each.split("@") for each in earlier) | {current: str(snapshot.store_revision)}
        return not epoch or int(ends.get(epoch, -1)) >= revision

    def _apply_policy(self, pushed: registry_pb2.PolicyRevision) -> None:
        try:
            policy = POLICY.from_json(pushed.document.encode())
        except ReachError as error:
            log.error("Keeping the old policy; this sidecar may need an upgrade. %s", error.detail)
            return
        if policy != self._table.policy:
            self._table.set_policy(policy)
        # A copy, since a reference would keep the whole update in memory.
        self.policy = registry_pb2.PolicyRevision.FromString(pushed.SerializeToString())

    def _apply_instance(self, pushed: registry_pb2.Instance, *, outdated: bool) -> None:
        key, address, table = pushed.key, pushed.sidecar_address, self._table
        if not (document := self._document_of(pushed)):
            return
        known, is_own = table.pushed.get(key), pushed.sidecar_id == self._identity.id
        agent = document.whole if is_own else document.for_routing
        self._documents[key] = document
        if is_own:
            table.put(key, None, own=False)
            self._own.add(key)
            self._publisher.observe(key, Listing(agent, pushed.healthy))
            self._registrations.confirm(key, evicted=pushed.evicted)
            return
        if not (pushed.suspect or outdated):
            self._registrations.yield_to(key, pushed.sidecar_id)
        self._forget_own(key)
        if known and known.agent is agent and known.sidecar_id == pushed.sidecar_id:
            known.set_status(address, healthy=pushed.healthy, suspect=pushed.suspect)
        else:
            new = Instance(agent, pushed.sidecar_id, address, healthy=pushed.healthy, suspect=pushed.suspect)
            table.put(key, new, own=False)

    def _document_of(self, pushed: registry_pb2.Instance) -> RouteDocument | None:
        held = self._documents.get(pushed.key)
        if held and held.digest == pushed.digest:
            return held
        if text := pushed.document:
            return RouteDocument(pushed.digest, text.encode())
        return self._announced.get(pushed.digest, held)

    def _remove(self, key: str) -> None:
        self._forget_own(key)
        self._documents.pop(key, None)
        self._table.put(key, None, own=False)

    def _forget_own(self, key: str) -> None:
        if key in self._own:
            self._own.remove(key)
            self._publisher.observe(key, None)
