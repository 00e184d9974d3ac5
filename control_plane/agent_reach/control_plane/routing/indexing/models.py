"""Loads the model that the policy names. The old one serves until the new one has embedded everything.

numpy, faiss and the model's runtime take seconds to import, so they are first imported on a thread.
"""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.routing.examples.demand import Demand
from agent_reach.control_plane.routing.indexing.search_request import SearchRequest
from agent_reach.control_plane.routing.indexing.worker_pools import LOADING
from agent_reach.control_plane.store.interface import Store
from agent_reach.errors import Unavailable

if TYPE_CHECKING:
    from agent_reach.control_plane.routing.embedding.interface import Encoder
    from agent_reach.control_plane.routing.indexing.corpus import Corpus
    from agent_reach.control_plane.routing.indexing.indexes import Indexes

_MAX_RETRY = 60
_FIRST_BACKLOG_SECONDS = 30
_FIRST_EXAMPLES_SECONDS = 1

log = logging.getLogger(__name__)


def _load_encoder(model: str | None) -> Encoder:
    from agent_reach.control_plane.routing.embedding.interface import ModelUnavailable
    from agent_reach.control_plane.routing.encoder import load_encoder

    try:
        return load_encoder(model)
    except ModelUnavailable as error:
        raise Unavailable(str(error)) from None


class _Serving(NamedTuple):
    model: str | None
    indexes: Indexes
    corpus: Corpus
    task: asyncio.Task[None]


def _named(model: str | None) -> str:
    return f"the routing model `{model}`" if model else "the default routing model"


class Models:
    def __init__(
        self,
        store: Store,
        informer: Informer,
        demand: Demand,
        *,
        grace: float,
        invalidate_matches: Callable[[str], None],
    ) -> None:
        self._store, self._informer, self._demand, self._grace = store, informer, demand, grace
        self._invalidate_matches, self._has_served = invalidate_matches, False
        self._serving: _Serving | None = None
        self._warming: Corpus | None = None  # of the newest model, from its loading until it serves
        self._newest: asyncio.Task[None] | None = None
        self._failure = ""
        self._settled = asyncio.Event()

    @property
    def is_serving(self) -> bool:
        return self._serving is not None

    async def serving(self) -> Indexes:
        """Waits while the first model loads, and raises if it cannot be had."""
        while not self._serving:
            if self._failure:
                raise Unavailable(self._failure)
            self._settled.clear()
            await self._settled.wait()
        return self._serving.indexes

    def notes(self) -> list[str]:
        """Says so if the model that serves is not the one that the policy names."""
        wanted = self._informer.policy.routing.model
        if not self._serving or self._serving.model == wanted:
            return []
        state = "is still embedding the capabilities." if self._warming else "is still loading."
        state = f"cannot be loaded. {self._failure}" if self._failure and not self._warming else state
        return [f"Matched with {_named(self._serving.model)}, as {_named(wanted)} {state}"]

    def condition(self) -> tuple[bool, bool, str]:
        """Whether a model serves, whether the policy's has failed, and a sentence that says so."""
        state = "is ready" if self._serving else "is loading"
        named = _named(self._informer.policy.routing.model)
        said = "".join(self.notes()) or self._failure or f"T{named[1:]} {state}."
        return bool(self._serving), bool(self._failure), said

    def progress(self, search: SearchRequest) -> str:
        """What a match is waiting for, as a clause."""
        if corpus := self._serving.corpus if self._serving else self._warming:
            return corpus.progress(search.depends_on)
        return f"{_named(self._informer.policy.routing.model)} is loading"

    async def run(self) -> None:
        changed = asyncio.Event()
        self._informer.listeners.append(lambda change: changed.set() if change.policy else None)
        async with asyncio.TaskGroup() as tasks:
            while True:
                model, self._failure, self._warming = self._informer.policy.routing.model, "", None
                self._newest = newest = tasks.create_task(self._keep_serving(model))
                while self._informer.policy.routing.model == model:
                    changed.clear()
                    await changed.wait()
                if not self._serving or self._serving.task is not newest:
                    newest.cancel()

    async def _keep_serving(self, model: str | None) -> None:
        task, pause = self._newest, 1
        log.info("Loading the routing model %s; the first time, it is downloaded", model or "(the default)")
        while task and task is self._newest:
            try:
                await self._serve(model, task)
            except Exception as error:  # calls by name must survive any fault in the model
                self._report(error.exceptions[0] if isinstance(error, ExceptionGroup) else error, task)
            await asyncio.sleep(pause)
            pause = min(pause * 2, _MAX_RETRY)

    async def _serve(self, model: str | None, task: asyncio.Task[None]) -> None:
        encoder = await LOADING.run(lambda: _load_encoder(model))
        await LOADING.run(lambda: importlib.import_module(f"{__package__}.indexes"))
        from agent_reach.control_plane.routing.indexing.corpus import Corpus
        from agent_reach.control_plane.routing.indexing.indexes import Indexes
        from agent_reach.control_plane.routing.indexing.vector_cache import VectorCache

        def may_collect() -> bool:
            # While two models are loaded, each would take the other's vectors for unused.
            return task is self._newest and self._serving is not None and self._serving.task is task

        cache = VectorCache(self._store, encoder, self._grace)
        corpus = self._warming = Corpus(self._informer, cache, self._demand)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(corpus.run(collect_every=self._grace / 4, may_collect=may_collect))
            # With no old model to fall back on, a long backlog must not keep every caller waiting.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if self._serving else _FIRST_BACKLOG_SECONDS):
                    await corpus.wait_drained(lambda _: True)
                # Routes should not get worse for a while after a restart or a change of model.
                async with asyncio.timeout(None if self._serving else _FIRST_EXAMPLES_SECONDS):
                    await corpus.written.caught_up.wait()
            if corpus.stopped:
                return
            if self._serving:
                self._serving.task.cancel()
            corpus.written.publish()
            indexes = Indexes(self._informer, encoder, corpus)
            tasks.create_task(indexes.follow_written(self._invalidate_matches))
            self._serving = _Serving(model, indexes, corpus, task)
            if self._has_served:
                self._invalidate_matches("")
            self._has_served, self._failure, self._warming = True, "", None
            self._settled.set()
            log.info("The routing model %s is ready", encoder.name)

    def _report(self, error: Exception, task: asyncio.Task[None]) -> None:
        if task is self._newest:
            self._warming = None
        if self._serving and self._serving.task is task:
            self._serving = None
        expected = isinstance(error, Unavailable)
        failure = (
            str(error) if expected else f"The routing model failed ({type(error).__name__}). See the log."
        )
        if failure != self._failure:
            meanwhile = "The previous model serves" if self._serving else "Calls by name work"
            log.error(
                "%s %s while it is tried again.", failure, meanwhile, exc_info=None if expected else error
            )
        self._failure = failure
        self._settled.set()
