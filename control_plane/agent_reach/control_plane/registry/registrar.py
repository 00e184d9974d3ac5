"""Changes instances in the store. Each change returns once this replica's informer shows it."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.control_plane.audit import CONTROL_PLANE, Audit, entry
from agent_reach.control_plane.registry.documents import AgentDocument
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.registry.quotas import QuotaTracker
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Delete, Item, Put, Store, Write
from agent_reach.control_plane.store.layout import AuditRecord, InstanceRecord
from agent_reach.errors import Forbidden, InvalidRequest, NotFound, TooLarge, Unavailable
from agent_reach.model.limits import MAX_BODY
from agent_reach.model.names import near_names, suggestion

# A sidecar fills in defaults, so a document at the limit arrives a little larger.
MAX_DOCUMENT = MAX_BODY + 64 * 1024


class Registrar:
    def __init__(self, store: Store, informer: Informer) -> None:
        self._store, self._informer = store, informer
        self._audit, self.quotas = Audit(store), QuotaTracker(informer)

    async def register(self, sidecar: SidecarIdentity, text: str, *, healthy: bool) -> None:
        document = await asyncio.to_thread(_accept, sidecar, text.encode())
        await self._informer.wait_connected()
        with self.quotas.reserve_instance(document):
            await self._write(sidecar, document, healthy=healthy)

    async def _write(self, sidecar: SidecarIdentity, document: AgentDocument, *, healthy: bool) -> None:
        agent, digest = document.agent, document.digest()
        key, sidecar_key = layout.INSTANCES + agent.key, layout.SIDECARS + sidecar.id
        while True:
            item, host = await self._store.get_many([key, sidecar_key])
            if not host:
                raise Unavailable("This sidecar has no open route stream. Open Watch, then register again.")
            old = layout.decode(item, InstanceRecord) if item else None
            if old and not sidecar.may_host(agent.namespace, old.name):
                raise Forbidden(
                    f"The id `{agent.agent_id}` belongs to an agent that this sidecar may not host. "
                    "Choose another `agent_id`."
                )
            # The sidecar's record must still be there, or the instance would have no address.
            expect = {key: item.revision if item else 0, sidecar_key: host.revision}
            writes: list[Write] = []
            if old and old.digest == digest:
                new = replace(old, sidecar_id=sidecar.id, healthy=healthy, evicted=False)
                if item and new == old:
                    return await self._informer.wait_for(max(item.revision, host.revision))
            else:
                parts = await asyncio.to_thread(document.to_parts)
                new = InstanceRecord(
                    sidecar.id, agent.name, healthy, digest, secrets.token_hex(12), len(parts)
                )
                *early, last = map(Put, new.part_keys, map(layout.wrap, parts))
                # Nothing reads these until the record names them. The reaper takes any that are left over.
                for part in early:
                    expect[part.key] = await self._store.commit([part]) or 0
                writes = [last, *map(Delete, old.part_keys if old else ())]
            writes.append(Put(key, layout.encode(new)))
            if old and replace(old, healthy=healthy) == new:
                revision = await self._store.commit(writes, expect)
            else:
                action = "agent.update" if old else "agent.register"
                change = entry(f"sidecar {sidecar.id}", action, agent.key, agent.namespace)
                revision = await self._audit.commit(change, writes, expect)
            if revision:
                return await self._informer.wait_for(revision)

    async def report_health(self, sidecar_id: str, key: str, *, healthy: bool) -> None:
        def change(record: InstanceRecord) -> InstanceRecord:
            return replace(record, healthy=healthy) if record.sidecar_id == sidecar_id else record

        await self._change(key, change)

    async def deregister(self, sidecar_id: str, key: str, actor: str = "") -> None:
        def change(record: InstanceRecord) -> InstanceRecord | None:
            return None if record.sidecar_id == sidecar_id else record

        await self._change(
            key, change, instance_entry(actor or f"sidecar {sidecar_id}", "agent.deregister", key)
        )

    async def evict(self, key: str, actor: str = CONTROL_PLANE) -> None:
        audited = instance_entry(actor, "agent.evict", key)
        if not await self._change(key, lambda record: replace(record, evicted=True), audited):
            near = near_names(key, self._informer.instances)
            hint = suggestion(near) or " `reachctl agents` lists them."
            raise NotFound(f"No instance has the key `{key[:401]}`.{hint}", near=near)

    async def _change(
        self,
        key: str,
        change: Callable[[InstanceRecord], InstanceRecord | None],
        audited: AuditRecord | None = None,
    ) -> bool:
        """Rewrites a record, or removes it where `change` gives None. False if there is none."""
        await self._informer.wait_connected()
        while item := await self._store.get(layout.INSTANCES + key):
            old = layout.decode(item, InstanceRecord)
            revision: int | None = item.revision
            if (new := change(old)) != old:
                writes = [Put(item.key, layout.encode(new))] if new else removal(item, old)
                commit = partial(self._audit.commit, audited) if audited else self._store.commit
                revision = await commit(writes, {item.key: item.revision})
            if revision:
                await self._informer.wait_for(revision)
                return True
        return False


def instance_entry(actor: str, action: str, key: str) -> AuditRecord:
    return entry(actor, action, key, key.rpartition("/")[0])


def removal(item: Item, record: InstanceRecord) -> list[Delete]:
    return [Delete(item.key), *map(Delete, record.part_keys)]


def _accept(sidecar: SidecarIdentity, text: bytes) -> AgentDocument:
    if len(text) > MAX_DOCUMENT:
        raise TooLarge(f"The agent document is over the limit of {MAX_BODY >> 20} MiB. Split the agent.")
    document = AgentDocument.parse(text)
    agent = document.agent
    if not (agent.namespace and agent.agent_id):
        raise InvalidRequest("Fill in the agent document's `namespace` and `agent_id` before registering it.")
    if not sidecar.may_host(agent.namespace, agent.name):
        allowed = f"`{sidecar.agent}`" if sidecar.agent else "agents"
        raise Forbidden(
            f"This sidecar may host only {allowed} within `{sidecar.scope}`, not `{agent.name}` in "
            f"`{agent.namespace}`. Change the document, or join with a token for that namespace and agent."
        )
    return document
