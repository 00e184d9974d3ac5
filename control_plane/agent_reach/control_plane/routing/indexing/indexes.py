"""An index for each distinct set of visible capabilities, so one tenant never moves another's scores."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import weakref
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from agent_reach._servers.model.identity import tenant_of
from agent_reach._servers.model.policy import Policy
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.registry.visibility import overlap
from agent_reach.control_plane.routing.embedding.interface import Encoder
from agent_reach.control_plane.routing.examples.demand import writer_for
from agent_reach.control_plane.routing.feedback.labels import in_force
from agent_reach.control_plane.routing.indexing.corpus import Corpus
from agent_reach.control_plane.routing.indexing.search_request import SearchRequest
from agent_reach.control_plane.routing.indexing.sources import FeedbackSource, Impact, InstanceSource, Source
from agent_reach.control_plane.routing.indexing.worker_pools import FITTING
from agent_reach.control_plane.routing.indexing.written import Name, name_of
from agent_reach.control_plane.routing.search.entry import Entry
from agent_reach.control_plane.routing.search.index import Index
from agent_reach.model.names import within

MAX_VIEWS = 256
# While model-written examples keep arriving, the pause between two rebuilds doubles within these seconds.
MIN_REBUILD_PAUSE, MAX_REBUILD_PAUSE = 0.25, 30.0


@dataclass
class Searchable:
    index: Index
    allowed: Callable[[Entry], bool] | None
    complete: bool  # all that could change the answer is in the index


class _Contents(NamedTuple):
    entries: tuple[Entry, ...]
    unwanted: tuple[str, ...]  # queries that nothing should match


@dataclass(eq=False)
class _SharedIndex:
    """The index of one set of entries, built once however many callers see that set."""

    index: Index | None = None
    building: threading.Lock = field(default_factory=threading.Lock)


@dataclass
class _CallerIndex:
    """What one calling namespace searches."""

    shared: _SharedIndex = field(default_factory=_SharedIndex)
    version: int = 0
    refreshing: asyncio.Task[None] | None = None


class Indexes:
    def __init__(self, informer: Informer, encoder: Encoder, corpus: Corpus) -> None:
        self._informer, self._encoder, self._corpus = informer, encoder, corpus
        self._views: OrderedDict[str, _CallerIndex] = OrderedDict()
        self._shared: weakref.WeakValueDictionary[_Contents, _SharedIndex] = weakref.WeakValueDictionary()

    async def ready_for(self, search: SearchRequest, max_wait: float) -> Searchable | None:
        """Waits `max_wait` seconds for other sidecars' registrations. None if this model is retired."""
        view = self._view_of(search.caller)
        complete = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(max_wait):
                await self._catch_up(view, search.caller, search.depends_on)
                complete = True
        if not complete:
            await self._catch_up(view, search.caller, search.must_reflect)
        if self._corpus.stopped or not (index := view.shared.index):
            return None
        if complete:
            return Searchable(index, search.admits if search.is_narrowed else None, complete)
        agents = {
            (i.document.agent.namespace, i.document.agent.name) for i in self._informer.instances.values()
        }
        return Searchable(index, lambda e: (e.namespace, e.agent) in agents and search.admits(e), complete)

    async def follow_written(self, invalidate_matches: Callable[[str], None]) -> None:
        """Rebuilds indexes in the background as examples arrive, then has cached matches dropped."""
        written, pause = self._corpus.written, MIN_REBUILD_PAUSE
        while await written.unpublished.wait():
            audience = _audience_of(written.publish(), self._informer.policy)
            for caller, view in list(self._views.items()):
                if any(overlap(caller, scope) for scope in audience):
                    await self._rebuild(view, caller)
            for scope in audience:
                invalidate_matches(scope)
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_REBUILD_PAUSE) if written.unpublished.is_set() else MIN_REBUILD_PAUSE

    async def _rebuild(self, view: _CallerIndex, caller: str) -> None:
        while view.refreshing and not view.refreshing.done():  # it may have begun before the change
            await asyncio.wait([view.refreshing])
        view.refreshing = asyncio.create_task(self._refresh(view, caller))
        await asyncio.wait([view.refreshing])

    def _view_of(self, caller: str) -> _CallerIndex:
        view = self._views[caller] = self._views.pop(caller, _CallerIndex())
        if len(self._views) > MAX_VIEWS:
            [(largest, _)] = Counter(map(tenant_of, self._views)).most_common(1)
            del self._views[next(name for name in self._views if tenant_of(name) == largest)]
        return view

    async def _catch_up(self, view: _CallerIndex, caller: str, matters: Callable[[Impact], bool]) -> None:
        await self._corpus.wait_drained(matters)
        version = self._corpus.version_with(matters, since=view.version)
        while view.version < version:
            if not view.refreshing or view.refreshing.done():
                view.refreshing = asyncio.create_task(self._refresh(view, caller))
            await asyncio.shield(view.refreshing)  # a caller that gives up must not waste the work

    async def _refresh(self, view: _CallerIndex, caller: str) -> None:
        corpus, policy = self._corpus, self._informer.policy
        version, sources, vectors = corpus.version, list(corpus.ready.values()), corpus.cache.vectors
        written = corpus.written.published

        def fit() -> _SharedIndex:
            entries, unwanted = contents = _contents_for(caller, sources, written, policy)
            shared = self._shared.setdefault(contents, _SharedIndex())
            with shared.building:
                if shared.index is None:
                    previous = view.shared.index
                    shared.index = Index.build(self._encoder, entries, vectors, previous, unwanted=unwanted)
            return shared

        view.shared, view.version = await FITTING.run(fit, tenant_of(caller)), version


def _audience_of(namespaces: set[str], policy: Policy) -> set[str]:
    """Every caller that sees one of `namespaces` is within one of these, or above it."""
    if namespaces and not policy.namespace_isolation:
        return {""}
    return namespaces | {g.source for g in policy.grants if any(within(one, g.to) for one in namespaces)}


def _contents_for(
    caller: str, sources: list[Source], written: Mapping[Name, Entry], policy: Policy
) -> _Contents:
    """Where replicas describe one capability differently, the newest document wins."""
    merged = {
        (entry.namespace, entry.agent, entry.capability): entry
        for source in sorted(
            (s for s in sources if isinstance(s, InstanceSource)), key=lambda source: source.written_at
        )
        if policy.allows(caller, source.document.agent.namespace)
        for entry in source.entries
        if policy.allows(caller, entry.namespace, entry.capability)
    }
    for name, entry in merged.items():
        if not entry.examples and (found := written.get(name_of(entry))) and writer_for(policy, *name):
            merged[name] = replace(entry, written=found.written)
    labelled: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for label in in_force((s.record for s in sources if isinstance(s, FeedbackSource)), caller):
        labelled[label.namespace, label.agent, label.capability].append(label.query)
    for (namespace, agent, capability), entry in merged.items():
        if queries := labelled[namespace, agent, capability] + labelled[namespace, "", capability]:
            merged[namespace, agent, capability] = replace(entry, feedback=tuple(sorted(queries)))
    return _Contents(tuple(merged[name] for name in sorted(merged)), tuple(sorted(labelled["", "", ""])))
