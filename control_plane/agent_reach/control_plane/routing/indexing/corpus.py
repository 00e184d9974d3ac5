"""The capabilities and feedback that one model has embedded, and the backlog of the rest."""

from __future__ import annotations

import asyncio
import heapq
import time
from collections import deque
from collections.abc import Callable, Container, Iterable
from itertools import chain

from agent_reach._servers.daemon.waiting import wait_for_event
from agent_reach.control_plane.registry.informer import ChangeSet, Informer
from agent_reach.control_plane.routing.examples.demand import Demand, llm_settings
from agent_reach.control_plane.routing.indexing.sources import FeedbackSource, Impact, InstanceSource, Source
from agent_reach.control_plane.routing.indexing.vector_cache import BATCH, VectorCache
from agent_reach.control_plane.routing.indexing.worker_pools import EMBEDDING
from agent_reach.control_plane.routing.indexing.written import WrittenExamples
from agent_reach.control_plane.routing.search.entry import texts_of
from agent_reach.control_plane.store.loops import retry_forever

_REMEMBERED_CHANGES = 64


class Corpus:
    def __init__(self, informer: Informer, cache: VectorCache, demand: Demand) -> None:
        self._informer, self.cache = informer, cache
        self.written = WrittenExamples(informer, demand, cache)
        self.ready: dict[str, Source] = {}
        self.backlog: dict[str, Source] = {}
        self.version = 1  # grows by one with each change to `ready` or to `_rules`
        self.stopped = False
        self._changes: deque[Impact] = deque(maxlen=_REMEMBERED_CHANGES)  # newest first
        self._known_rules = self._rules()
        self._progress = asyncio.Event()
        self._tenant_order: deque[str] = deque()  # the tenants that have a backlog, the next first
        self._resync()

    def version_with(self, matters: Callable[[Impact], bool], *, since: int) -> int:
        """The oldest version, from `since` on, that has every change that matters."""
        for version, impact in zip(range(self.version, since, -1), self._changes, strict=False):
            if matters(impact):
                return version
        return max(since, self.version - len(self._changes))  # what is forgotten may have mattered

    async def wait_drained(self, matters: Callable[[Impact], bool]) -> None:
        """Waits until the sources in the backlog that matter are embedded, or the corpus stops."""
        awaited = [
            key
            for key, source in self.backlog.items()
            if matters(source.impact) or (key in self.ready and matters(self.ready[key].impact))
        ]
        for key in awaited:
            while key in self.backlog and not self.stopped:
                await self._progress.wait()

    def progress(self, matters: Callable[[Impact], bool]) -> str:
        pending = [source for source in self.backlog.values() if matters(source.impact)]
        if not pending:
            return "the index is being rebuilt"
        done, total = sum(s.embedded for s in pending), sum(len(s.texts) for s in pending)
        return f"new capabilities or feedback are being embedded: {done:,} of {total:,} texts are done"

    async def run(self, *, collect_every: float, may_collect: Callable[[], bool]) -> None:
        self._resync()
        self._informer.listeners.append(self._on_change)
        try:
            while True:
                collect_at = time.monotonic() + collect_every
                while (left := collect_at - time.monotonic()) > 0:
                    if self.backlog:
                        await self._embed_some()
                    elif self.written.has_backlog():
                        await self.written.embed_some()
                    else:
                        await wait_for_event(self._progress, left)
                await self._collect_garbage(collect=may_collect())
        finally:
            self._informer.listeners.remove(self._on_change)
            self.stopped = True
            self._signal()

    def _resync(self) -> None:
        self.backlog.clear()
        feedback = {key: record.scope for key, record in self._informer.feedback.items()}
        self._on_change(ChangeSet(instances=set(self._informer.instances), feedback=feedback, policy=True))

    def _rules(self) -> object:
        """The part of the policy that decides what is in an index."""
        return self._informer.access, llm_settings(self._informer.policy)

    def _on_change(self, changed: ChangeSet) -> None:
        self.written.on_change(changed.examples)
        if changed.policy and self._known_rules != (rules := self._rules()):
            self._known_rules = rules
            self._advance("")  # affects every caller
        for key in changed.instances:
            instance, known = self._informer.instances.get(key), self.backlog.get(key) or self.ready.get(key)
            if not instance or instance.record.evicted:
                self._withdraw(key)
                continue
            record, document = instance
            was = (known.document, known.sidecar_id) if isinstance(known, InstanceSource) else None
            if was != (document, record.sidecar_id):
                written_at = self._informer.revision_of(record.part_keys[-1])
                self.backlog[key] = InstanceSource(key, record.sidecar_id, document, written_at)
        for key in changed.feedback:
            if feedback := self._informer.feedback.get(key):
                self.backlog[key] = FeedbackSource(key, feedback)
            else:
                self._withdraw(key)
        self._signal()

    def _withdraw(self, key: str) -> None:
        self.backlog.pop(key, None)
        if gone := self.ready.pop(key, None):
            self._advance(gone.impact)

    async def _embed_some(self) -> None:
        tenant = self._next_tenant()
        theirs = (source for source in self.backlog.values() if source.tenant == tenant)
        # The smallest go first, so that a huge agent holds up nobody else.
        sources = heapq.nsmallest(BATCH, theirs, key=lambda source: source.size)
        texts, reached = await EMBEDDING.run(lambda: _take_texts(sources, self.cache.vectors))
        if texts:
            await retry_forever("store vectors", lambda: self.cache.ensure(texts))
        for source, position in reached.items():
            source.embedded = position
            if self.backlog.get(source.key) is source and position == len(source.texts):
                self._withdraw(source.key)
                self.ready[source.key] = source
                self._advance(source.impact)
        self._signal()

    def _next_tenant(self) -> str:
        """Tenants take turns, a batch each. A new tenant goes just before the one that had the last turn."""
        waiting = {source.tenant for source in self.backlog.values()}
        self._tenant_order = deque(tenant for tenant in self._tenant_order if tenant in waiting)
        for newcomer in waiting.difference(self._tenant_order):
            self._tenant_order.insert(-1, newcomer)
        self._tenant_order.rotate(-1)
        return self._tenant_order[-1]

    async def _collect_garbage(self, *, collect: bool) -> None:
        sources = [*self.ready.values(), *self.backlog.values()]
        texts = chain((source.texts for source in sources), map(texts_of, self.written.entries()))
        used = await EMBEDDING.run(lambda: set(chain.from_iterable(texts)))
        self.cache.keep_only(used)
        if collect:
            await retry_forever("collect unused vectors", lambda: self.cache.collect(used, time.monotonic()))

    def _advance(self, impact: Impact) -> None:
        self._changes.appendleft(impact)
        self.version += 1

    def _signal(self) -> None:
        self._progress.set()
        self._progress.clear()


def _take_texts(sources: Iterable[Source], known: Container[str]) -> tuple[list[str], dict[Source, int]]:
    """A batch of texts that lack vectors, and how far through its texts that brings each source."""
    batch: list[str] = []
    reached = {}
    for source in sources:
        position = source.embedded
        while position < len(source.texts) and len(batch) < BATCH:
            if source.texts[position] not in known:
                batch.append(source.texts[position])
            position += 1
        reached[source] = position
    return batch, reached
