"""An in-memory cache of the registry and the policy. Like a Kubernetes informer, it lists, then watches."""

from __future__ import annotations

import asyncio
import logging
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from agent_reach._servers.model.policy import POLICY, Policy
from agent_reach.control_plane.policy.revisions import UNSET
from agent_reach.control_plane.registry.documents import AgentDocument
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Changes, Item, ScanResult, Store, StoreUnavailable
from agent_reach.control_plane.store.layout import (
    EpochRecord,
    ExamplesRecord,
    FeedbackRecord,
    InstanceRecord,
    PolicyRecord,
    SidecarRecord,
)
from agent_reach.control_plane.store.loops import retry_forever
from agent_reach.errors import InvalidRequest

T = TypeVar("T")

_MAX_LAG = 10

log = logging.getLogger(__name__)


class StoredInstance(NamedTuple):
    record: InstanceRecord
    document: AgentDocument


@dataclass
class ChangeSet:
    instances: set[str] = field(default_factory=set)  # also those whose sidecar changed
    sidecars: set[str] = field(default_factory=set)
    feedback: dict[str, str] = field(default_factory=dict)  # each record's key, and its scope
    examples: set[str] = field(default_factory=set)
    policy: bool = False
    relisted: bool = False  # found by listing again, so perhaps lost by the store and not removed


class Informer:
    def __init__(self) -> None:
        self.items: dict[str, Item] = {}
        self.instances: dict[str, StoredInstance] = {}
        self.sidecars: dict[str, SidecarRecord] = {}
        self.feedback: dict[str, FeedbackRecord] = {}
        self.examples: dict[str, ExamplesRecord] = {}
        self.policy_record: PolicyRecord = UNSET
        self.policy = Policy()
        self.epoch = EpochRecord("", [])
        self.revision = 0
        self.loaded = asyncio.Event()
        self.connected_since: float | None = None  # on the monotonic clock
        self.listeners: list[Callable[[ChangeSet], None]] = []
        self._hosted: defaultdict[str, set[str]] = defaultdict(set)
        self._leases: defaultdict[str, set[int]] = defaultdict(set)
        self._advanced = asyncio.Event()

    @property
    def is_connected(self) -> bool:
        return self.connected_since is not None

    @property
    def access(self) -> object:
        """The part of the policy that decides who sees what."""
        return self.policy.namespace_isolation, self.policy.grants

    def hosted_by(self, sidecar_id: str) -> set[str]:
        """The keys of the sidecar's instances."""
        return self._hosted.get(sidecar_id, set())

    def leases_of(self, sidecar_id: str) -> set[int]:
        """One for each replica that hears the sidecar's heartbeats. With none, it is suspect."""
        return self._leases.get(sidecar_id, set())

    def sidecars_by_lease(self) -> Counter[int]:
        return Counter(lease for leases in self._leases.values() for lease in leases)

    def revision_of(self, key: str) -> int:
        return item.revision if (item := self.items.get(key)) else 0

    async def follow(self, store: Store, prepare: Callable[[], Awaitable[None]]) -> None:
        """`prepare` runs before each listing, since the store may have been wiped or restored meanwhile."""

        async def list_then_watch() -> None:
            await prepare()
            self.load(await store.scan(layout.WATCHED))
            self.connected_since = time.monotonic()
            self._wake_waiters()
            try:
                async with aclosing(store.watch(layout.WATCHED, self.revision)) as stream:
                    async for changes in stream:
                        if layout.EPOCH in changes.items and not changes.items[layout.EPOCH]:
                            raise StoreUnavailable("The mesh's keys were deleted from the store.")
                        self.apply(changes)
            finally:
                self.connected_since = None

        await retry_forever("follow the store", list_then_watch)

    async def wait_connected(self) -> None:
        """Waits until the store may be written: after a break, its new epoch must come first."""
        if not self.is_connected:
            await self._wait_until(lambda: self.is_connected)

    async def wait_for(self, revision: int) -> None:
        """Waits until a commit to the watched keys shows here."""
        await self._wait_until(lambda: self.revision >= revision)

    async def _wait_until(self, done: Callable[[], bool]) -> None:
        try:
            async with asyncio.timeout(_MAX_LAG):
                while not done():
                    await self._advanced.wait()
        except TimeoutError:
            raise StoreUnavailable("This replica has fallen behind its store. Check the store.") from None

    def load(self, listing: ScanResult) -> None:
        listed = {item.key: item for item in listing.items}
        differing = {key: item for key, item in listed.items() if self.items.get(key) != item}
        gone = dict.fromkeys(self.items.keys() - listed.keys())
        self.apply(Changes(gone | differing, listing.revision), relisted=True)
        self.loaded.set()

    def apply(self, changes: Changes, *, relisted: bool = False) -> None:
        for key, item in changes.items.items():
            if item:
                self.items[key] = item
            else:
                self.items.pop(key, None)
        changed = self._interpret(changes.items)
        self.revision, changed.relisted = changes.revision, relisted
        for listener in self.listeners:
            listener(changed)
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        self._advanced.set()
        self._advanced.clear()

    def _interpret(self, items: Mapping[str, Item | None]) -> ChangeSet:
        changed = ChangeSet()
        for key, item in items.items():
            if key.startswith(layout.INSTANCES):
                changed.instances.add(name := key.removeprefix(layout.INSTANCES))
                self._set_instance(name, item)
            elif key.startswith(layout.SIDECARS):
                changed.sidecars.add(sidecar_id := key.removeprefix(layout.SIDECARS))
                self.sidecars.pop(sidecar_id, None)
                if item:
                    self.sidecars[sidecar_id] = layout.decode(item, SidecarRecord)
            elif key.startswith(layout.LIVE):
                sidecar_id, _, lease = key.removeprefix(layout.LIVE).partition("/")
                changed.sidecars.add(sidecar_id)
                if item:
                    self._leases[sidecar_id].add(int(lease))
                else:
                    _discard(self._leases, sidecar_id, int(lease))
            elif key.startswith(layout.FEEDBACK):
                if old := self.feedback.pop(key, None):
                    changed.feedback[key] = old.scope
                if item:
                    self.feedback[key] = layout.unpack(item, FeedbackRecord)
                    changed.feedback[key] = self.feedback[key].scope
            elif key.startswith(layout.EXAMPLES):
                changed.examples.add(key)
                self._set_examples(key, item)
            elif key == layout.EPOCH and item:
                self.epoch = layout.decode(item, EpochRecord)
            elif key == layout.POLICY:
                changed.policy = True
                self._set_policy(layout.decode(item, PolicyRecord) if item else UNSET)
        changed.instances.update(*map(self.hosted_by, changed.sidecars))
        return changed

    def _set_instance(self, key: str, item: Item | None) -> None:
        if old := self.instances.pop(key, None):
            _discard(self._hosted, old.record.sidecar_id, key)
        if item:
            record = layout.decode(item, InstanceRecord)
            document = (
                old.document if old and old.record.digest == record.digest else self._read(item, record)
            )
            self.instances[key] = StoredInstance(record, document)
            self._hosted[record.sidecar_id].add(key)

    def _read(self, item: Item, record: InstanceRecord) -> AgentDocument:
        try:
            return AgentDocument.from_parts(layout.unwrap(self.items[key]) for key in record.part_keys)
        except (KeyError, zlib.error, InvalidRequest) as error:
            raise layout.damaged(item.key, f"its document cannot be read: {error}") from None

    def _set_examples(self, key: str, item: Item | None) -> None:
        self.examples.pop(key, None)
        try:
            if item:
                self.examples[key] = layout.decode(item, ExamplesRecord)
        except layout.UnreadableRecord:  # they can be written again, so this need not stop the replica
            log.warning("Passing over the model-written examples in %s, which cannot be read", key)

    def _set_policy(self, record: PolicyRecord) -> None:
        try:
            self.policy, self.policy_record = POLICY.from_json(record.document.encode()), record
        except InvalidRequest as error:
            raise layout.UnreadableRecord(
                f"This release cannot read the stored policy. {error.detail} Upgrade reach-control."
            ) from None


def _discard(groups: dict[str, set[T]], name: str, member: T) -> None:
    if name in groups:
        groups[name].discard(member)
        if not groups[name]:
            del groups[name]
