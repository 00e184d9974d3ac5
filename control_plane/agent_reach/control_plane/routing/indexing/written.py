"""The model-written examples that one embedding model has embedded.

They are apart from the corpus's backlog, since no match waits for them.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.routing.examples.demand import Demand, Subject
from agent_reach.control_plane.routing.indexing.vector_cache import BATCH, VectorCache
from agent_reach.control_plane.routing.search.entry import Entry, texts_of
from agent_reach.control_plane.store.loops import retry_forever

# A registration may have to wait for one step.
_ENTRIES_IN_A_STEP = 2

Name = tuple[str, str, str, str]


def name_of(entry: Entry) -> Name:
    return entry.namespace, entry.agent, entry.capability, entry.description


class _Pending(NamedTuple):
    subject: Subject
    written: tuple[str, ...]

    def entry(self) -> Entry:
        """It reads the schema, which is too slow to do for a whole backlog on the event loop."""
        return replace(Entry.of(self.subject.agent, self.subject.capability), written=self.written)


class WrittenExamples:
    def __init__(self, informer: Informer, demand: Demand, cache: VectorCache) -> None:
        self._informer, self._demand, self._cache = informer, demand, cache
        # What indexes are built from. It is replaced whole, so another thread may read it.
        self.published: Mapping[Name, Entry] = {}
        self.unpublished = asyncio.Event()
        self.caught_up = asyncio.Event()  # set once all that was stored at the start is embedded
        self._embedded: dict[str, Entry] = {}  # by key in the store
        self._backlog: dict[str, _Pending] = {}
        self._demand_version = -1
        self._changed_keys: set[str] = set()

    def on_change(self, keys: set[str]) -> None:
        self._changed_keys |= keys

    def has_backlog(self) -> bool:
        self._resync()
        if not self._backlog:
            self.caught_up.set()
        return bool(self._backlog)

    async def embed_some(self) -> None:
        step = {key: self._backlog[key].entry() for key in islice(self._backlog, _ENTRIES_IN_A_STEP)}
        texts = [text for entry in step.values() for text in texts_of(entry)]
        while missing := [text for text in texts if text not in self._cache.vectors]:
            await retry_forever("store vectors", lambda: self._cache.ensure(missing[:BATCH]))
        for key, entry in step.items():
            del self._backlog[key]
            self._embedded[key] = entry
        self.unpublished.set()
        await asyncio.sleep(0)  # nothing above yields if every vector is cached

    def publish(self) -> set[str]:
        """Returns the namespaces whose examples changed."""
        self.unpublished.clear()
        before, after = self.published, {name_of(entry): entry for entry in self._embedded.values()}
        self.published = after
        return {name[0] for name in before.keys() | after.keys() if before.get(name) is not after.get(name)}

    def entries(self) -> Iterator[Entry]:
        """All whose vectors must be kept. Another thread may consume it."""
        self._resync()
        return chain(
            self.published.values(),
            [*self._embedded.values()],
            map(_Pending.entry, [*self._backlog.values()]),
        )

    def _resync(self) -> None:
        if self._demand_version != self._demand.version:
            self._demand_version = self._demand.version
            usable = self._informer.examples.keys() & self._demand.subjects().keys()
            self._changed_keys |= usable.symmetric_difference([*self._embedded, *self._backlog])
        while self._changed_keys:
            self._review(self._changed_keys.pop())

    def _review(self, key: str) -> None:
        record, subject = self._informer.examples.get(key), self._demand.subjects().get(key)
        written = tuple(record.examples) if record and subject else ()
        if (known := self._embedded.get(key) or self._backlog.get(key)) and known.written == written:
            return
        self._backlog.pop(key, None)
        if self._embedded.pop(key, None):
            self.unpublished.set()
        if subject and written:
            self._backlog[key] = _Pending(subject, written)
