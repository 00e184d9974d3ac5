"""The registered capabilities whose vectors are at hand for one model, and the backlog of the rest."""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from agent_reach.control_plane.indexing.threads import EMBEDDING
from agent_reach.control_plane.registry.documents import AgentDocument
from agent_reach.control_plane.registry.mirror import Changed, Mirror
from agent_reach.control_plane.routing.index import Entry, texts_of
from agent_reach.control_plane.routing.vector_cache import BATCH, VectorCache
from agent_reach.control_plane.store.upkeep import persist


@dataclass(eq=False)
class Offer:
    """What one instance can do."""

    key: str
    sidecar_id: str
    document: AgentDocument
    written_at: int  # the store's revision
    embedded: int = 0  # how many of its texts

    @cached_property
    def entries(self) -> list[Entry]:
        agent = self.document.agent
        return [
            Entry(agent.namespace, agent.name, c.name, c.description, tuple(c.examples), tuple(c.tags))
            for c in agent.capabilities
        ]

    @cached_property
    def texts(self) -> list[str]:
        return [text for entry in self.entries for text in texts_of(entry)]


class Catalog:
    def __init__(self, mirror: Mirror, cache: VectorCache) -> None:
        self._mirror, self.cache = mirror, cache
        self.ready: dict[str, Offer] = {}
        self.backlog: dict[str, Offer] = {}
        self.version = 1  # grows whenever an index of `ready` might differ
        self.stopped = False
        self._changed_at: dict[str, int] = {}
        self._access = mirror.access
        self._access_changed_at = 1
        self._progress = asyncio.Event()
        self._notice(Changed(instances=set(mirror.instances)))

    def version_for(self, sidecar_id: str | None) -> int:
        """The oldest version that reflects the sidecar's own changes and the current grants."""
        return max(self._access_changed_at, self._changed_at.get(sidecar_id or "", 0))

    async def drained_of(self, matters: Callable[[Offer], bool]) -> None:
        """Waits until the backlog has nothing that matters, or the catalog has stopped."""
        while not self.stopped and any(map(matters, self.backlog.values())):
            await self._progress.wait()

    async def run(self, *, tidy_every: float, may_collect: Callable[[], bool]) -> None:
        self._notice(Changed(self._mirror.instances.keys() | self.backlog.keys(), policy=True))
        self._mirror.listeners.append(self._notice)
        try:
            while True:
                tidy_at = time.monotonic() + tidy_every
                while (left := tidy_at - time.monotonic()) > 0:
                    if self.backlog:
                        await self._embed_some()
                    else:
                        with contextlib.suppress(TimeoutError):
                            async with asyncio.timeout(left):
                                await self._progress.wait()
                await self._tidy(collect=may_collect())
        finally:
            self._mirror.listeners.remove(self._notice)
            self.stopped = True
            self._signal()

    def _notice(self, changed: Changed) -> None:
        if changed.policy and self._access != self._mirror.access:
            self._access = self._mirror.access
            self._access_changed_at = self.version = self.version + 1
        for key in changed.instances:
            instance, known = self._mirror.instances.get(key), self.backlog.get(key) or self.ready.get(key)
            if not instance or instance.record.evicted:
                self.backlog.pop(key, None)
                if gone := self.ready.pop(key, None):
                    self._advance(gone)
            elif not known or (known.document, known.sidecar_id) != (
                instance.document,
                instance.record.sidecar_id,
            ):
                written_at = self._mirror.revision_of(instance.record.part_keys[-1])
                self.backlog[key] = Offer(key, instance.record.sidecar_id, instance.document, written_at)
        self._signal()

    async def _embed_some(self) -> None:
        # The smallest go first, so that a huge agent holds up nobody else.
        offers = heapq.nsmallest(
            BATCH, self.backlog.values(), key=lambda o: len(o.document.agent.capabilities)
        )
        texts = await EMBEDDING.run(lambda: _take_texts(offers))
        await persist("store vectors", lambda: self.cache.ensure(texts))
        for offer in offers:
            if self.backlog.get(offer.key) is offer and offer.embedded == len(offer.texts):
                self.ready[offer.key] = self.backlog.pop(offer.key)
                self._advance(offer)
        self._signal()

    async def _tidy(self, *, collect: bool) -> None:
        offers = [*self.ready.values(), *self.backlog.values()]
        used = await EMBEDDING.run(lambda: {text for offer in offers for text in offer.texts})
        self.cache.keep_only(used)
        self._changed_at = {s: at for s, at in self._changed_at.items() if s in self._mirror.sidecars}
        if collect:
            await persist("collect unused vectors", lambda: self.cache.collect(used, time.monotonic()))

    def _advance(self, offer: Offer) -> None:
        self._changed_at[offer.sidecar_id] = self.version = self.version + 1

    def _signal(self) -> None:
        self._progress.set()
        self._progress.clear()


def _take_texts(offers: Iterable[Offer]) -> list[str]:
    batch: list[str] = []
    for offer in offers:
        taken = offer.texts[offer.embedded : offer.embedded + BATCH - len(batch)]
        offer.embedded += len(taken)
        batch += taken
    return batch
