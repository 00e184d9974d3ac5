"""The audit log. Each change is a line in the process's log and an entry in the store.

Entries are kept in one series for each top-level namespace and kind of action, and each series is
trimmed by itself. So a flood of registrations pushes out only that tenant's older registrations.
"""

from __future__ import annotations

import logging
import secrets
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from agent_reach._servers.model.identity import tenant_of
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Delete, Put, Store, StoreUnavailable, Write, batches
from agent_reach.control_plane.store.layout import AuditRecord
from agent_reach.model.names import within

CONTROL_PLANE = "control plane"  # the actor of changes that no user or sidecar made
MAX_KEPT = 5000  # in each series
_TRIMS = 20  # how often a series is trimmed for each MAX_KEPT entries written
_MAX_TEXT = 500

log = logging.getLogger(__name__)


def entry(actor: str, action: str, subject: str, scope: str) -> AuditRecord:
    """`action` is KIND.VERB, such as `token.revoke`. `scope` is the namespace whose tokens may read it."""
    return AuditRecord(time.time(), actor[:_MAX_TEXT], action, subject[:_MAX_TEXT], scope)


class Audit:
    def __init__(self, store: Store, *, kept: int = MAX_KEPT) -> None:
        self._store, self._kept = store, kept
        self._until_trim: Counter[str] = Counter()

    async def record(self, actor: str, action: str, subject: str, scope: str) -> None:
        """Records a change that is already made. If the store fails, the entry is only logged."""
        change = entry(actor, action, subject, scope)
        try:
            await self.commit(change, [], {})
        except StoreUnavailable as error:
            log.warning("%s The store may lack this entry: %s", _sentence(change), error.detail)

    async def commit(
        self, change: AuditRecord, writes: Sequence[Write], expect: Mapping[str, int]
    ) -> int | None:
        """As `Store.commit`, with the entry in the same commit: neither is stored without the other."""
        series = f"{layout.AUDIT}{tenant_of(change.scope)}/{change.action.partition('.')[0]}/"
        await self._trim_if_due(series)
        key = f"{series}{int(change.at * 1e6):020}-{secrets.token_hex(4)}"
        if revision := await self._store.commit([*writes, Put(key, layout.encode(change))], expect):
            log.info("%s", _sentence(change))
        return revision

    async def newest(self, scope: str, *, limit: int, action: str = "") -> list[AuditRecord]:
        """The entries within `scope` whose action starts with `action`, newest first."""
        prefix = f"{layout.AUDIT}{tenant_of(scope)}/" if scope else layout.AUDIT
        keys = [item.key for item in (await self._store.scan(prefix, values=False)).items]
        keys.sort(key=lambda key: key.rpartition("/")[2], reverse=True)
        found: list[AuditRecord] = []
        for batch in batches(keys):
            records = (layout.decode(item, AuditRecord) for item in await self._store.get_many(batch) if item)
            found += (r for r in records if within(r.scope, scope) and r.action.startswith(action))
            if len(found) >= limit:
                break
        return found[:limit]

    async def _trim_if_due(self, series: str) -> None:
        self._until_trim[series] -= 1
        if self._until_trim[series] <= 0:
            self._until_trim[series] = self._kept // _TRIMS
            oldest = (await self._store.scan(series, values=False)).items[: -self._kept]
            for batch in batches(oldest):
                await self._store.commit([Delete(item.key) for item in batch])


def _sentence(change: AuditRecord) -> str:
    return f"Audit: {change.action} {change.subject!r} in {change.scope or '*'!r} by {change.actor!r}."
