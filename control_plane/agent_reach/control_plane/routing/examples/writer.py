"""Asks `routing.llm` for the examples that capabilities lack, and stores them.

One replica writes at a time, so the limits here hold for the whole mesh.
"""

from __future__ import annotations

import asyncio
import hashlib
import logging
import time
from collections import Counter

import msgspec
from msgspec.structs import replace

from agent_reach._servers.model.policy import Llm
from agent_reach.control_plane.registry.informer import ChangeSet, Informer
from agent_reach.control_plane.routing.examples.demand import Demand, Subject, tenant_in
from agent_reach.control_plane.routing.examples.parser import read_examples
from agent_reach.control_plane.routing.examples.priority import ActiveSearches
from agent_reach.control_plane.routing.examples.prompt import messages_for
from agent_reach.control_plane.routing.examples.queue import ExamplesQueue
from agent_reach.control_plane.routing.llm.client import shared_client
from agent_reach.control_plane.routing.llm.completion import LlmError
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Put, Store, StoreUnavailable
from agent_reach.control_plane.store.layout import ExamplesRecord
from agent_reach.control_plane.store.lock import run_with_lock
from agent_reach.control_plane.store.loops import retry_forever

MIN_INTERVAL = 0.2  # seconds between the starts of two requests
MAX_ATTEMPTS = 3  # answers of no use, for one description and one model
TIMEOUT = 120.0
DEFAULT_MAX_TOKENS = 2048
# A record and its vectors take up to 30,000 bytes, and may come to a tenth of `quotas.stored_bytes`.
QUOTA_BYTES_FOR_EACH_RECORD = 300_000
_WARNING_INTERVAL = 60

log = logging.getLogger(__name__)


class ExamplesWriter:
    def __init__(self, store: Store, informer: Informer, demand: Demand, searches: ActiveSearches) -> None:
        self._store, self._informer, self._demand, self._searches = store, informer, demand, searches
        self._queue, self._settings = ExamplesQueue(), demand.settings
        self._queued_version = -1  # of the demand
        self._full_tenants: set[str] = set()
        self._changed = asyncio.Event()
        self._quiet_until = self._refill_seconds = 0.0
        informer.listeners.append(self._on_change)

    async def run(self) -> None:
        while True:
            self._changed.clear()
            if self._refill():
                await retry_forever("store model-written examples", self._write_if_unlocked)
            else:
                await self._changed.wait()
            await self._pause()

    def _on_change(self, changed: ChangeSet) -> None:
        # A quota may have been raised, or a record collected or lost.
        if changed.policy or any(key not in self._informer.examples for key in changed.examples):
            self._queued_version = -1
        if self._queued_version != self._demand.version:
            self._changed.set()

    async def _write_if_unlocked(self) -> None:
        await self._informer.wait_connected()
        if not self._informer.revision_of(layout.EXAMPLES_LOCK):
            await run_with_lock(self._store, layout.EXAMPLES_LOCK, self._drain)

    async def _drain(self, locked_at: int) -> None:
        await self._informer.wait_for(locked_at)  # to see all that the last holder wrote
        self._queued_version = -1
        async with asyncio.TaskGroup() as tasks:
            while self._refill():
                if subject := self._queue.take(time.monotonic()):
                    tasks.create_task(self._attempt(subject))
                await self._pause()

    async def _pause(self) -> None:
        """While a large registry keeps changing, refills take at most a tenth of the event loop."""
        spent, self._refill_seconds = self._refill_seconds, 0.0
        await asyncio.sleep(max(MIN_INTERVAL, 10 * spent))

    def _refill(self) -> bool:
        """Whether there is work."""
        if self._settings != self._demand.settings:
            self._settings = self._demand.settings
            self._queue.forget_failures()
        if self._queued_version != self._demand.version:
            self._queued_version, began = self._demand.version, time.thread_time()
            self._queue.replace(self._within_quotas())
            self._refill_seconds = time.thread_time() - began
        return bool(self._queue)

    def _within_quotas(self) -> list[Subject]:
        """Unused records count too, which bounds what a tenant can spend by changing its descriptions."""
        admitted, full = [], set[str]()
        records, held = self._informer.examples, Counter(map(tenant_in, self._informer.examples))
        for subject in filter(self._lacks_examples, self._demand.subjects().values()):
            tenant = tenant_in(subject.key)
            limit = self._informer.policy.quotas.limit(tenant, "stored_bytes") // QUOTA_BYTES_FOR_EACH_RECORD
            if subject.key in records or held[tenant] < limit:
                held[tenant] += subject.key not in records
                admitted.append(subject)
            else:
                full.add(tenant)
        for tenant in full - self._full_tenants:
            log.warning("`%s` has all the model-written examples that `quotas.stored_bytes` allows", tenant)
        self._full_tenants = full
        return admitted

    def _lacks_examples(self, subject: Subject) -> bool:
        record = self._informer.examples.get(subject.key)
        return not (record and record.examples) and self._failed_attempts(subject) < MAX_ATTEMPTS

    def _failed_attempts(self, subject: Subject) -> int:
        record = self._informer.examples.get(subject.key)
        return record.failed_attempts if record and record.failed_with == _digest(subject.llm) else 0

    async def _attempt(self, subject: Subject) -> None:
        answered = False
        try:
            if self._lacks_examples(subject):  # a restore may have brought some
                await self._store_answer(subject, await self._ask(subject))
            answered = True
        except LlmError as error:
            self._warn(subject, error)
        except Exception:  # examples are optional, so a fault here must not stop the replica
            log.exception("Cannot write examples for `%s`", subject.capability.name)
        finally:
            # The subject may have been withdrawn, or given another model, while it was asked for.
            current = self._demand.subjects().get(subject.key)
            again = current is not None and current.llm == subject.llm and self._lacks_examples(subject)
            self._queue.finish(subject, time.monotonic(), answered=answered, again=again)
            if current and current.llm != subject.llm:
                self._queued_version = -1

    async def _ask(self, subject: Subject) -> list[str]:
        """Empty if the answer is of no use. Raises `LlmError` if there was none."""
        llm, capability = subject.llm, subject.capability
        client = shared_client(replace(llm, max_tokens=llm.max_tokens or DEFAULT_MAX_TOKENS))
        messages = messages_for(subject.agent, capability, self._failed_attempts(subject))
        try:
            request = client.complete(messages, timeout=max(TIMEOUT, llm.timeout))
            answer = await self._searches.preempting(request, after=llm.timeout / 2)
        except LlmError as error:
            if not any(error.usage):
                raise
            self._warn(subject, error)  # it was paid for, so it counts as an attempt
            return []
        prompted = (capability.name, capability.description)
        if not (examples := read_examples(answer.content, not_these=prompted)):
            self._warn(subject, "its answer held none")
        return examples

    async def _store_answer(self, subject: Subject, examples: list[str]) -> None:
        record = ExamplesRecord(examples, subject.llm.model)
        if not examples:
            attempts = self._failed_attempts(subject) + 1
            record = replace(record, failed_attempts=attempts, failed_with=_digest(subject.llm))
        put = Put(subject.key, layout.encode(record))

        async def commit() -> None:
            await self._informer.wait_connected()
            if self._lacks_examples(subject):
                unchanged = {put.key: self._informer.revision_of(put.key)}
                if (revision := await self._store.commit([put], unchanged)) is None:
                    raise StoreUnavailable("The record changed meanwhile.")
                await self._informer.wait_for(revision)

        await retry_forever("store model-written examples", commit)

    def _warn(self, subject: Subject, reason: object) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _WARNING_INTERVAL
            name, where = subject.capability.name, f"{subject.agent.namespace}/{subject.agent.name}"
            log.warning("`routing.llm` wrote no examples for `%s` of `%s`, as %s", name, where, reason)


def _digest(llm: Llm) -> str:
    """Of the settings that could change an answer."""
    settings = [llm.base_url, llm.model, llm.max_tokens, llm.extra_body]
    return hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()[:16]
