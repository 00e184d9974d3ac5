"""The capabilities and feedback whose vectors are at hand for one model, and the backlog of the rest."""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import time
from collections import deque
from collections.abc import Callable, Container, Iterable
from itertools import chain

from agent_reach.control_plane.registry.informer import Changed, Mirror
from agent_reach.control_plane.routing.examples.demand import Demand, llm_settings
from agent_reach.control_plane.routing.indexing.sources import FeedbackSource, InstanceSource, Reach, Source
from agent_reach.control_plane.routing.indexing.vector_cache import BATCH, VectorCache
from agent_reach.control_plane.routing.indexing.worker_pools import EMBEDDING
from agent_reach.control_plane.routing.indexing.written import WrittenExamples
from agent_reach.control_plane.routing.search.entry import texts_of
from agent_reach.control_plane.store.loops import persist

_REMEMBERED_CHANGES = 64


class Catalog:
    def __init__(self, mirror: Mirror, cache: VectorCache, demand: Demand) -> None:
        self._mirror, self.cache = mirror, cache
        self.written = WrittenExamples(mirror, demand, cache)
        self.ready: dict[str, Source] = {}
        self.backlog: dict[str, Source] = {}
        self.version = 1  # grows by one with each change to `ready` or to `_rules`
        self.stopped = False
        self._changes: deque[Reach] = deque(maxlen=_REMEMBERED_CHANGES)  # newest first
        self._known_rules = self._rules()
        self._progress = asyncio.Event()
        self._turns: deque[str] = deque()  # the tenants that have a backlog, the next first
        self._take_stock()

    def version_with(self, matters: Callable[[Reach], bool], *, since: int) -> int:
        """The oldest version, from `since` on, that has every change that matters."""
        for version, reach in zip(range(self.version, since, -1), self._changes, strict=False):
            if matters(reach):
                return version
        return max(since, self.version - len(self._changes))  # what is forgotten may have mattered

    async def drained_of(self, matters: Callable[[Reach], bool]) -> None:
        """Waits for what matters of the present backlog, or until the catalog has stopped."""
        awaited = [
            key
            for key, source in self.backlog.items()
            if matters(source.reach) or (key in self.ready and matters(self.ready[key].reach))
        ]
        for key in awaited:
            while key in self.backlog and not self.stopped:
                await self._progress.wait()

    def progress(self, matters: Callable[[Reach], bool]) -> str:
        pending = [source for source in self.backlog.values() if matters(source.reach)]
        if not pending:
            return "the index is being rebuilt"
        done, total = sum(s.embedded for s in pending), sum(len(s.texts) for s in pending)
        return f"new capabilities or feedback are being embedded: {done:,} of {total:,} texts are done"

    async def run(self, *, tidy_every: float, may_collect: Callable[[], bool]) -> None:
        self._take_stock()
        self._mirror.listeners.append(self._notice)
        try:
            while True:
                tidy_at = time.monotonic() + tidy_every
                while (left := tidy_at - time.monotonic()) > 0:
                    if self.backlog:
                        await self._embed_some()
                    elif self.written.has_backlog():
                        await self.written.embed_some()
                    else:
                        with contextlib.suppress(TimeoutError):
                            async with asyncio.timeout(left):
                                await self._progress.wait()
                await self._tidy(collect=may_collect())
        finally:
            self._mirror.listeners.remove(self._notice)
            self.stopped = True
            self._signal()

    def _take_stock(self) -> None:
        self.backlog.clear()
        feedback = {key: record.scope for key, record in self._mirror.feedback.items()}
        self._notice(Changed(instances=set(self._mirror.instances), feedback=feedback, policy=True))

    def _rules(self) -> object:
        """The part of the policy that decides what is in an index."""
        return self._mirror.access, llm_settings(self._mirror.policy)

    def _notice(self, changed: Changed) -> None:
        self.written.notice(changed.examples)
        if changed.policy and self._known_rules != (rules := self._rules()):
            self._known_rules = rules
            self._advance("")  # bears on every caller
        for key in changed.instances:
            instance, known = self._mirror.instances.get(key), self.backlog.get(key) or self.ready.get(key)
            if not instance or instance.record.evicted:
                self._withdraw(key)
                continue
            record, document = instance
            was = (known.document, known.sidecar_id) if isinstance(known, InstanceSource) else None
            if was != (document, record.sidecar_id):
                written_at = self._mirror.revision_of(record.part_keys[-1])
                self.backlog[key] = InstanceSource(key, record.sidecar_id, document, written_at)
        for key in changed.feedback:
            if feedback := self._mirror.feedback.get(key):
                self.backlog[key] = FeedbackSource(key, feedback)
            else:
                self._withdraw(key)
        self._signal()

    def _withdraw(self, key: str) -> None:
        self.backlog.pop(key, None)
        if gone := self.ready.pop(key, None):
            self._advance(gone.reach)

    async def _embed_some(self) -> None:
        tenant = self._next_tenant()
        theirs = (source for source in self.backlog.values() if source.tenant == tenant)
        # The smallest go first, so that a huge agent holds up nobody else.
        sources = heapq.nsmallest(BATCH, theirs, key=lambda source: source.size)
        texts, reached = await EMBEDDING.run(lambda: _take_texts(sources, self.cache.vectors))
        if texts:
            await persist("store vectors", lambda: self.cache.ensure(texts))
        for source, position in reached.items():
            source.embedded = position
            if self.backlog.get(source.key) is source and position == len(source.texts):
                self._withdraw(source.key)
                self.ready[source.key] = source
                self._advance(source.reach)
        self._signal()

    def _next_tenant(self) -> str:
        """Tenants take turns, a batch each. A newcomer goes just before the one that had the last turn."""
        waiting = {source.tenant for source in self.backlog.values()}
        self._turns = deque(tenant for tenant in self._turns if tenant in waiting)
        for newcomer in waiting.difference(self._turns):
            self._turns.insert(-1, newcomer)
        self._turns.rotate(-1)
        return self._turns[-1]

    async def _tidy(self, *, collect: bool) -> None:
        sources = [*self.ready.values(), *self.backlog.values()]
        texts = chain((source.texts for source in sources), map(texts_of, self.written.entries()))
        used = await EMBEDDING.run(lambda: set(chain.from_iterable(texts)))
        self.cache.keep_only(used)
        if collect:
            await persist("collect unused vectors", lambda: self.cache.collect(used, time.monotonic()))

    def _advance(self, reach: Reach) -> None:
        self._changes.appendleft(reach)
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
