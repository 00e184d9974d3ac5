"""The store on an etcd cluster. It talks to one member at a time, and moves on when that one fails."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from typing import Any

import grpc
from aetcd.rpc import kv_pb2, rpc_pb2

from agent_reach._servers.daemon.address import Address
from agent_reach.control_plane.store.etcd_access import EtcdAccess
from agent_reach.control_plane.store.etcd_member import Member
from agent_reach.control_plane.store.interface import (
    Changes,
    Compacted,
    Item,
    LeaseExpired,
    Put,
    ScanResult,
    Store,
    StoreRefused,
    StoreUnavailable,
    Write,
    batches,
    lease_expired,
    prefix_end,
)

_PAGE = 1000
_MEMBER_FAULTS = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)

log = logging.getLogger(__name__)


class EtcdStore(Store):
    def __init__(
        self, endpoints: Sequence[Address], access: EtcdAccess | None = None, *, timeout: float = 5
    ) -> None:
        self._members = [Member(address, access or EtcdAccess(), timeout) for address in endpoints]
        self._was_refused_compaction = False

    async def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        items: list[Item | None] = []
        for batch in batches(keys):
            reads = [{"request_range": {"key": k.encode()}} for k in batch]
            reply = await self._kv("Txn", rpc_pb2.TxnRequest(success=reads))
            items += [next(map(_item, each.response_range.kvs), None) for each in reply.responses]
        return items

    async def scan(self, prefix: str, *, values: bool = True) -> ScanResult:
        request = rpc_pb2.RangeRequest(**_range(prefix), limit=_PAGE, keys_only=not values)
        items: list[Item] = []
        while True:
            page = await self._kv("Range", request)
            items += map(_item, page.kvs)
            request.revision = request.revision or page.header.revision
            if not page.more:
                return ScanResult(items, request.revision)
            request.key = page.kvs[-1].key + b"\0"

    async def count(self, prefix: str) -> int:
        return int((await self._kv("Range", rpc_pb2.RangeRequest(**_range(prefix), count_only=True))).count)

    async def _commit(self, writes: Sequence[Write], expect: Mapping[str, int]) -> int | None:
        request = rpc_pb2.TxnRequest(
            compare=[
                {"key": key.encode(), "target": "MOD", "result": "EQUAL", "mod_revision": revision}
                for key, revision in expect.items()
            ],
            success=[
                {"request_put": {"key": write.key.encode(), "value": write.value, "lease": write.lease}}
                if isinstance(write, Put)
                else {"request_delete_range": {"key": write.key.encode()}}
                for write in writes
            ],
        )
        # Sent once only: if the reply is lost, a second try could undo what someone wrote in between.
        reply = await self._ask(lambda member: member.kv.Txn(request, **member.options), tries=1)
        return reply.header.revision if reply.succeeded else None

    async def watch(self, prefix: str, after: int) -> AsyncGenerator[Changes]:
        member = self._members[0]
        request = rpc_pb2.WatchRequest(create_request=_range(prefix) | {"start_revision": after + 1})
        # Not `call.write`, which never returns if the call is cancelled while it opens.
        call = member.watcher.Watch([request], metadata=member.metadata)
        member.watches.add(call)
        try:
            async for reply in call:
                if reply.compact_revision:
                    raise Compacted("etcd has compacted the changes to watch.")
                if reply.canceled:
                    break
                if reply.events:
                    items = {
                        event.kv.key.decode(): _item(event.kv) if event.type == kv_pb2.Event.PUT else None
                        for event in reply.events
                    }
                    yield Changes(items, reply.events[-1].kv.mod_revision)
        except grpc.aio.AioRpcError as error:
            raise self._failed(member, error) from None
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        finally:
            member.watches.discard(call)
            call.cancel()
        raise StoreUnavailable(f"The watch on etcd at {member.address} ended. Check that etcd is healthy.")

    async def grant(self, ttl: int) -> int:
        request = rpc_pb2.LeaseGrantRequest(TTL=ttl)
        return int((await self._ask(lambda member: member.leases.LeaseGrant(request, **member.options))).ID)

    async def refresh(self, lease: int) -> bool:
        async def keep_alive(member: Member) -> bool:
            call = member.leases.LeaseKeepAlive([rpc_pb2.LeaseKeepAliveRequest(ID=lease)], **member.options)
            return any([reply.TTL > 0 async for reply in call])

        return bool(await self._ask(keep_alive))

    async def revoke(self, lease: int) -> None:
        request = rpc_pb2.LeaseRevokeRequest(ID=lease)
        with contextlib.suppress(LeaseExpired):
            await self._ask(lambda member: member.leases.LeaseRevoke(request, **member.options))

    async def compact(self, revision: int) -> None:
        try:
            await self._kv("Compact", rpc_pb2.CompactionRequest(revision=revision))
        except Compacted:
            return  # another replica got there first
        except StoreRefused as error:
            if not self._was_refused_compaction:
                log.warning("Cannot compact, so run etcd with --auto-compaction-retention. %s", error.detail)
            self._was_refused_compaction = True

    async def close(self) -> None:
        for member in self._members:
            await member.channel.close()

    async def _kv(self, method: str, request: Any) -> Any:
        return await self._ask(lambda member: getattr(member.kv, method)(request, **member.options))

    async def _ask(self, send: Callable[[Member], Awaitable[Any]], *, tries: int = 0) -> Any:
        """Tries each member in turn, or only `tries` of them."""
        left = tries or len(self._members)
        while True:
            member, left = self._members[0], left - 1
            try:
                return await member.ask(send)
            except grpc.aio.AioRpcError as error:
                failure = self._failed(member, error)
                if not left or error.code() not in _MEMBER_FAULTS:
                    raise failure from None

    def _failed(self, member: Member, error: grpc.aio.AioRpcError) -> StoreUnavailable:
        if error.code() == grpc.StatusCode.OUT_OF_RANGE:
            return Compacted(f"etcd does not have that revision ({error.details()}). Try again.")
        if error.code() == grpc.StatusCode.NOT_FOUND:
            return lease_expired()
        if error.code() in _MEMBER_FAULTS and member is self._members[0]:
            self._members.append(self._members.pop(0))
            for call in member.watches:  # on a frozen member they would stay open and silent
                call.cancel()
        self.errors += 1
        return member.explain(str(error.details()))


def _range(prefix: str) -> dict[str, Any]:
    return {"key": prefix.encode(), "range_end": prefix_end(prefix).encode()}


def _item(pair: Any) -> Item:
    return Item(pair.key.decode(), pair.value, pair.mod_revision)
