"""The ids of revoked tokens and sidecars.

The store, each replica's folder and each sidecar hold a copy. Copies are only ever merged, so the
list survives while any one does. An entry is dropped once every credential that it bars has expired.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from agent_reach._servers.daemon.data_folder import write_private
from agent_reach.control_plane.identity.authority import MAX_LIFETIME, Authority
from agent_reach.control_plane.identity.signed_records import RecordSigner
from agent_reach.control_plane.registry.informer import ChangeSet, Informer
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Item, Put, Store
from agent_reach.control_plane.store.layout import RevocationsRecord
from agent_reach.control_plane.store.loops import repeat
from agent_reach.errors import TooLarge
from agent_reach.v1.identity_pb2 import Revoked

FILE = "revocations.json"
MAX_REVOCATIONS = 10_000
_CONTENT = b"revocations"  # the whole list is in the seal
_OUTLAST_SECONDS = MAX_LIFETIME.total_seconds() + 86400  # a day more, for clocks that differ

log = logging.getLogger(__name__)


class Revocations:
    def __init__(
        self,
        authority: Authority,
        store: Store,
        informer: Informer,
        folder: Path,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.listeners: list[Callable[[], None]] = []
        self._store, self._informer, self._clock = store, informer, clock
        self._authority, self._file = authority, folder / FILE
        self._signer = RecordSigner(authority, b"revocations")
        self._until: dict[str, int] = {}
        self._stored: dict[str, int] = {}
        self._item: Item | None = None
        self._sealed: tuple[str, Revoked] | None = None
        if self._file.exists():
            saved = Item(str(self._file), self._file.read_bytes(), 0)
            self._until = layout.decode(saved, RevocationsRecord).until
        informer.listeners.append(self._on_change)

    def __contains__(self, id_: object) -> bool:
        return id_ in self._until

    async def add(self, id_: str, usable_until: float = 0) -> None:
        """`usable_until` is when a token would have expired. In force here even if the store is down."""
        if id_ not in self._until and len(self._until) >= MAX_REVOCATIONS:
            raise TooLarge(
                f"{MAX_REVOCATIONS:,} revocations are in force, which is the limit. "
                "Wait for some to lapse, or end every token at once by rotating the root."
            )
        self.merge({id_: int(max(usable_until, self._clock()) + _OUTLAST_SECONDS)})
        await self.flush()

    def sealed(self) -> Revoked:
        signer = self._authority.roots.signer.fingerprint
        if not self._sealed or self._sealed[0] != signer:
            seal = self._signer.seal(_CONTENT, msgspec.msgpack.encode(self._until))
            self._sealed = signer, Revoked(ids=self._until, seal=seal)
        return self._sealed[1]

    def restore_from(self, offered: Revoked) -> None:
        if offered.seal != self.sealed().seal and (payload := self._signer.open(_CONTENT, offered.seal)):
            self.merge(msgspec.msgpack.decode(payload, type=dict[str, int]))

    async def run(self) -> None:
        await repeat("store the revocations", self.flush, every=1)

    async def flush(self) -> None:
        """Drops expired entries, and returns once the store has the rest."""
        self.merge({})
        while self._stored != self._until:
            await self._informer.wait_connected()
            write = Put(layout.REVOCATIONS, layout.encode(RevocationsRecord(self._until)))
            if revision := await self._store.commit(
                [write], {write.key: self._informer.revision_of(write.key)}
            ):
                await self._informer.wait_for(revision)
                return
            await asyncio.sleep(0.05)  # another replica wrote first, and the informer is about to show it

    def _on_change(self, _: ChangeSet) -> None:
        if (item := self._informer.items.get(layout.REVOCATIONS)) is not self._item:
            self._item, self._stored = item, layout.decode(item, RevocationsRecord).until if item else {}
            self.merge(self._stored)

    def merge(self, other: Mapping[str, int]) -> None:
        now, latest = self._clock(), dict(self._until)
        for id_, until in other.items():
            latest[id_] = max(until, latest.get(id_, 0))
        merged = {id_: until for id_, until in sorted(latest.items()) if until > now}
        if merged == self._until:
            return
        self._until, self._sealed = merged, None
        try:
            write_private(self._file, layout.encode(RevocationsRecord(merged)))
        except OSError as error:
            log.warning("Cannot keep a copy of the revocations in %s: %s.", self._file, error.strerror)
        for listener in self.listeners:
            listener()
