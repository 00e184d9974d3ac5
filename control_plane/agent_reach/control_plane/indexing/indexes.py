"""An index for each distinct set of visible capabilities, so one tenant never moves another's scores."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from agent_reach.control_plane.indexing.catalog import Catalog, Offer
from agent_reach.control_plane.indexing.threads import FITTING, SEARCHING
from agent_reach.control_plane.registry.mirror import Mirror
from agent_reach.control_plane.routing.encoder import Encoder
from agent_reach.control_plane.routing.index import Entry, Index, Matches
from agent_reach.model.policy import Policy

MAX_VIEWS = 256
PATIENCE = 2  # seconds that a search waits for other sidecars' registrations


@dataclass(eq=False)
class _Shared:
    """The index of one set of entries, built once however many callers see that set."""

    index: Index | None = None
    building: threading.Lock = field(default_factory=threading.Lock)


@dataclass
class _View:
    """What one calling namespace searches."""

    shared: _Shared = field(default_factory=_Shared)
    version: int = 0
    refreshing: asyncio.Task[None] | None = None


class Indexes:
    def __init__(
        self, mirror: Mirror, encoder: Encoder, catalog: Catalog, patience: float = PATIENCE
    ) -> None:
        self._mirror, self._encoder, self._catalog, self._patience = mirror, encoder, catalog, patience
        self._views: OrderedDict[str, _View] = OrderedDict()
        self._shared: weakref.WeakValueDictionary[tuple[Entry, ...], _Shared] = weakref.WeakValueDictionary()

    async def search(
        self,
        query: str,
        *,
        caller: str,
        sidecar_id: str | None,
        k: int,
        wanted: Callable[[Entry], bool] | None = None,
        tags: Sequence[str] = (),
    ) -> tuple[Matches, bool] | None:
        """The matches, and whether all that `caller` may see was indexed. None if this model is retired."""
        catalog, view = self._catalog, self._view_of(caller)
        give_up_at = asyncio.get_running_loop().time() + self._patience

        def in_sight(offer: Offer) -> bool:
            return self._mirror.policy.allows(caller, offer.document.agent.namespace)

        await catalog.drained_of(lambda offer: offer.sidecar_id == sidecar_id)
        complete = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(give_up_at):
                await catalog.drained_of(in_sight)
                await self._bring_up(view, caller, catalog.version)
                complete = True
        await self._bring_up(view, caller, catalog.version_for(sidecar_id))
        if catalog.stopped or not (index := view.shared.index):
            return None
        allowed = wanted if complete else self._still_registered(wanted)
        return await SEARCHING.run(lambda: index.search(query, k=k, allowed=allowed, tags=tags)), complete

    def _still_registered(self, wanted: Callable[[Entry], bool] | None) -> Callable[[Entry], bool]:
        agents = {(o.document.agent.namespace, o.document.agent.name) for o in self._catalog.ready.values()}
        return lambda entry: (entry.namespace, entry.agent) in agents and (not wanted or wanted(entry))

    def _view_of(self, caller: str) -> _View:
        view = self._views[caller] = self._views.pop(caller, _View())
        if len(self._views) > MAX_VIEWS:
            self._views.popitem(last=False)
        return view

    async def _bring_up(self, view: _View, caller: str, version: int) -> None:
        while view.version < version:
            if not view.refreshing or view.refreshing.done():
                view.refreshing = asyncio.create_task(self._refresh(view, caller))
            await asyncio.shield(view.refreshing)  # a caller that gives up must not waste the work

    async def _refresh(self, view: _View, caller: str) -> None:
        catalog, policy = self._catalog, self._mirror.policy
        version, offers, vectors = catalog.version, list(catalog.ready.values()), catalog.cache.vectors

        def fit() -> _Shared:
            entries = _visible_entries(offers, policy, caller)
            shared = self._shared.setdefault(entries, _Shared())
            with shared.building:
                if shared.index is None:
                    shared.index = Index.build(self._encoder, entries, vectors, view.shared.index)
            return shared

        view.shared, view.version = await FITTING.run(fit), version


def _visible_entries(offers: list[Offer], policy: Policy, caller: str) -> tuple[Entry, ...]:
    """Where replicas describe one capability differently, the newest document speaks for them."""
    merged = {
        (entry.namespace, entry.agent, entry.capability): entry
        for offer in sorted(offers, key=lambda offer: offer.written_at)
        if policy.allows(caller, offer.document.agent.namespace)
        for entry in offer.entries
        if policy.allows(caller, entry.namespace, entry.capability)
    }
    return tuple(merged[name] for name in sorted(merged))
