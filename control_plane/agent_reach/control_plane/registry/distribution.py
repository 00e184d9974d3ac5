"""Computes the route updates for each sidecar.

What a scope sees is worked out once for all its sidecars. A subscriber holds only the keys that have
changed since its last update, so a slow one skips versions and builds no backlog.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from agent_reach._servers.daemon.histogram import Histogram
from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.control_plane.registry.documents import AgentDocument
from agent_reach.control_plane.registry.informer import ChangeSet, Informer
from agent_reach.control_plane.registry.pacing import Debouncer, WriteLimiter
from agent_reach.control_plane.registry.visibility import Visibility, overlap
from agent_reach.control_plane.store.epochs import lineage
from agent_reach.control_plane.store.layout import PolicyRecord
from agent_reach.v1.registry_pb2 import Instance, Move, PolicyRevision, RouteUpdate

PolicyRenderer = Callable[[PolicyRecord], PolicyRevision]

# gRPC has one queue for all its work, and takes one new call or one change from etcd each time round it.
# With every sidecar's update in that queue, the replica would hear only a few of those a second.
_MAX_SMALL_WRITES, _MAX_SMALL_WRITE_SECONDS = 32, 0.1
# Each stream needs its own copy of an update while it is written. Large ones are limited by scope.
_MAX_LARGE_WRITES, _MAX_LARGE_WRITE_SECONDS = 8, 1.0
_LARGE_BYTES = 128 * 1024
_LAG_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 15)


@dataclass(frozen=True)
class Route:
    key: str
    document: AgentDocument
    sidecar_id: str
    address: str
    healthy: bool
    suspect: bool
    evicted: bool

    @cached_property
    def without_document(self) -> Instance:
        return Instance(
            key=self.key,
            sidecar_id=self.sidecar_id,
            sidecar_address=self.address,
            healthy=self.healthy,
            suspect=self.suspect,
            evicted=self.evicted,
            digest=self.document.short_digest,
        )

    @cached_property
    def message(self) -> Instance:
        message = Instance(document=self.document.text)
        message.MergeFrom(self.without_document)
        return message

    def visible_with(self, visibility: Visibility) -> Route | None:
        if self.evicted or not (document := visibility.of(self.document)):
            return None
        return self if document is self.document else replace(self, document=document)


class _ScopeView:
    """The routes that one scope sees, and the sidecars that have that scope."""

    def __init__(self, visibility: Visibility, small_writes: WriteLimiter) -> None:
        self.visibility = visibility
        self.routes: dict[str, Route] = {}
        self.subscribers: set[Subscriber] = set()
        self.bytes_added = 0  # of all the documents that it has ever gained
        self.small_writes = small_writes
        self.large_writes = WriteLimiter(_MAX_LARGE_WRITES, _MAX_LARGE_WRITE_SECONDS)

    def update(self, key: str, whole: Route | None) -> None:
        before, after = self.routes.get(key), whole and whole.visible_with(self.visibility)
        if before == after:
            return
        for subscriber in self.subscribers:
            subscriber.before_change(key)
        if after:
            self.routes[key] = after
            if not before or before.document is not after.document:
                self.bytes_added += len(after.document.text)
        else:
            del self.routes[key]


class Subscriber:
    def __init__(
        self,
        sidecar_id: str,
        view: _ScopeView,
        whole: dict[str, Route],
        informer: Informer,
        render: PolicyRenderer,
    ) -> None:
        self._render, self._snapshot_due = render, True
        self._sidecar_id, self._view, self._whole, self._informer = sidecar_id, view, whole, informer
        self._version = 0
        self._matches_changed = False
        self._move: Move | None = None
        self._bytes_sent, self._slot = 0, contextlib.ExitStack()
        self.held: Iterable[bytes] = ()  # the digests of documents that its first snapshot can leave out
        self._policy = informer.policy_record
        self._last_sent: dict[str, Route | None] = {}
        self.stale = asyncio.Event()
        self._stale_since: float | None = None
        self.oldest_change: float | None = None  # of those in the last update, by this replica's clock

    async def next_update(self) -> RouteUpdate:
        """A snapshot first, once the informer has loaded. Then waits for a change.

        Call `release_slot` once the update is written.
        """
        await self._informer.loaded.wait()
        while True:
            if not self._snapshot_due:
                await self.stale.wait()
            limiter = self._view.large_writes if self._bytes_due() > _LARGE_BYTES else self._view.small_writes
            await limiter.take(self._slot)
            if update := self.take_update():
                return update
            self.release_slot()

    def release_slot(self) -> None:
        self._slot.close()

    def take_update(self) -> RouteUpdate | None:
        sent, self._last_sent = self._last_sent, {}
        self.stale.clear()
        self._bytes_sent = self._view.bytes_added
        self.oldest_change, self._stale_since = self._stale_since, None
        update = self._snapshot() if self._snapshot_due else self._delta(sent)
        # The sidecar missed any invalidation that came while it had no stream.
        update.matches_changed = self._matches_changed or self._snapshot_due
        self._snapshot_due = self._matches_changed = False
        move, self._move = self._move, None
        if move:
            update.move.CopyFrom(move)
        if update.snapshot or self._policy != self._informer.policy_record:
            self._policy = self._informer.policy_record
            update.policy.CopyFrom(self._render(self._policy))
        elif not (update.instances or update.removed_keys or update.matches_changed or move):
            return None
        update.version = self._version = self._version + 1
        update.store_id = lineage(self._informer.epoch) if update.snapshot else self._informer.epoch.id
        update.store_revision = self._informer.revision
        return update

    def mark_stale(self) -> None:
        self._stale_since = self._stale_since or time.monotonic()
        self.stale.set()

    def require_snapshot(self) -> None:
        self._snapshot_due = True
        self.mark_stale()

    def invalidate_matches(self) -> None:
        self._matches_changed = True
        self.mark_stale()

    def ask_to_move(self, move: Move) -> None:
        self._move = move
        self.mark_stale()

    def before_change(self, key: str) -> None:
        """Must be called before the route changes, while what the sidecar holds can still be seen."""
        if not self._snapshot_due and key not in self._last_sent:
            self._last_sent[key] = self._sees(key)
            self.mark_stale()

    def _bytes_due(self) -> int:
        if not self._snapshot_due:
            return self._view.bytes_added - self._bytes_sent
        held, routes = set(self.held), self._view.routes.values()
        return sum(len(route.document.text) for route in routes if route.document.short_digest not in held)

    def _sees(self, key: str) -> Route | None:
        # A sidecar reconciles against its own instances, so it sees them whole, even when evicted.
        whole = self._whole.get(key)
        return whole if whole and whole.sidecar_id == self._sidecar_id else self._view.routes.get(key)

    def _snapshot(self) -> RouteUpdate:
        routes = self._view.routes | {
            key: self._whole[key] for key in self._informer.hosted_by(self._sidecar_id)
        }
        held, self.held = set(self.held), ()
        instances = [
            r.without_document if r.document.short_digest in held else r.message for r in routes.values()
        ]
        return RouteUpdate(snapshot=True, instances=instances)

    def _delta(self, sent: dict[str, Route | None]) -> RouteUpdate:
        instances, removed = [], []
        for key, before in sent.items():
            now = self._sees(key)
            if before and not now:
                removed.append(key)
            elif now and now != before:
                instances.append(
                    now.without_document if before and before.document is now.document else now.message
                )
        return RouteUpdate(instances=instances, removed_keys=removed)


class Distribution:
    def __init__(self, informer: Informer, render: Callable[[PolicyRecord, str], PolicyRevision]) -> None:
        """`render` gives the policy message for a scope."""
        self._informer, self._render = informer, render
        self._whole: dict[str, Route] = {}
        self._views: dict[str, _ScopeView] = {}
        self._subscribers: dict[str, set[Subscriber]] = {}
        self._access = informer.access
        self._small_writes = WriteLimiter(_MAX_SMALL_WRITES, _MAX_SMALL_WRITE_SECONDS)
        self.lag, self._debouncer = Histogram(_LAG_SECONDS), Debouncer()
        self._update(informer.instances)
        informer.listeners.append(self._on_change)

    def visible_to(self, scope: str, **filters: str) -> list[Route]:
        """In the order of their keys. The filters are those of `Agent.matches`."""
        routes = self._view_of(scope).routes.values()
        return sorted((r for r in routes if r.document.agent.matches(**filters)), key=lambda r: r.key)

    @property
    def sidecar_ids(self) -> Collection[str]:
        return self._subscribers.keys()

    def ask_to_move(self, sidecar_id: str, move: Move) -> None:
        for subscriber in self._subscribers[sidecar_id]:
            subscriber.ask_to_move(move)

    def invalidate_matches(self, namespace: str = "") -> None:
        """Tells each sidecar that may have callers within `namespace` to drop its cached matches."""
        for scope, view in self._views.items():
            if overlap(scope, namespace):
                for subscriber in view.subscribers:
                    subscriber.invalidate_matches()

    @contextlib.contextmanager
    def subscribe(self, sidecar: SidecarIdentity) -> Iterator[Subscriber]:
        view = self._views[sidecar.scope] = self._view_of(sidecar.scope)
        subscriber = Subscriber(
            sidecar.id, view, self._whole, self._informer, lambda record: self._render(record, sidecar.scope)
        )
        view.subscribers.add(subscriber)
        same_sidecar = self._subscribers.setdefault(sidecar.id, set())
        same_sidecar.add(subscriber)
        try:
            yield subscriber
        finally:
            subscriber.release_slot()
            view.subscribers.remove(subscriber)
            same_sidecar.remove(subscriber)
            if not view.subscribers:
                del self._views[sidecar.scope]
            if not same_sidecar:
                del self._subscribers[sidecar.id]

    @contextlib.contextmanager
    def delivering(self, subscriber: Subscriber) -> Iterator[None]:
        """Measures route lag, until the update is acknowledged or the stream ends."""
        try:
            yield
        finally:
            if subscriber.oldest_change:
                self.lag.add([time.monotonic() - subscriber.oldest_change])

    async def debounce(self) -> None:
        if pause := self._debouncer.pause(len(self._subscribers), time.monotonic()):
            await asyncio.sleep(pause)

    def _view_of(self, scope: str) -> _ScopeView:
        if not (view := self._views.get(scope)):
            view = _ScopeView(Visibility(self._informer.policy, scope), self._small_writes)
            for key, route in self._whole.items():
                view.update(key, route)
        return view

    def _on_change(self, changed: ChangeSet) -> None:
        keys, policy = changed.instances, self._informer.policy
        for scope in set(changed.feedback.values()):
            self.invalidate_matches(scope)
        if changed.relisted and keys:
            # A delta's removals are obeyed. From a snapshot, a sidecar can tell that the store lost them.
            for view in self._views.values():
                for subscriber in view.subscribers:
                    subscriber.require_snapshot()
        if changed.policy:
            for scope, view in self._views.items():
                view.visibility = Visibility(policy, scope)
                for subscriber in view.subscribers:
                    subscriber.mark_stale()
            if self._access != self._informer.access:
                self._access, keys = self._informer.access, keys | self._whole.keys()
        self._update(keys)

    def _update(self, keys: Iterable[str]) -> None:
        for key in keys:
            before, after = self._whole.get(key), self._route(key)
            if before == after:
                after = before  # keeps the messages that it has built
            else:
                self._debouncer.note_change(time.monotonic())
            for owner in {route.sidecar_id for route in (before, after) if route}:
                for subscriber in self._subscribers.get(owner, ()):
                    subscriber.before_change(key)
            for view in self._views.values():
                view.update(key, after)
            if after:
                self._whole[key] = after
            else:
                self._whole.pop(key, None)

    def _route(self, key: str) -> Route | None:
        if key not in self._informer.instances:
            return None
        record, document = self._informer.instances[key]
        sidecar = self._informer.sidecars.get(record.sidecar_id)
        suspect = not self._informer.leases_of(record.sidecar_id)
        address = sidecar.address if sidecar else ""
        return Route(key, document, record.sidecar_id, address, record.healthy, suspect, record.evicted)
