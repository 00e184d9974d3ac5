"""The Doctor service."""

from __future__ import annotations

import asyncio
import time

from agent_reach.control_plane.identity.callers import Context, calling_sidecar, has_certificate, token_claims
from agent_reach.control_plane.identity.tokens import Tokens
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.routing.indexing.models import Models
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Store
from agent_reach.control_plane.store.sqlite import SqliteStore
from agent_reach.errors import ReachError
from agent_reach.v1 import doctor_pb2 as pb
from agent_reach.v1.doctor_pb2_grpc import DoctorServicer

_STORE_SECONDS = 6  # enough to give up on one member of etcd and ask the next
_LEASE_SECONDS = 5


class DoctorService(DoctorServicer):
    def __init__(self, tokens: Tokens, store: Store, informer: Informer, models: Models) -> None:
        self._tokens, self._store, self._informer, self._models = tokens, store, informer, models
        self._kind = "SQLite" if isinstance(store, SqliteStore) else "etcd"
        self._probe: asyncio.Task[str] | None = None

    async def Check(self, request: pb.CheckRequest, context: Context) -> pb.CheckResponse:
        received_at = time.time()
        if has_certificate(context):
            calling_sidecar(context)
        else:
            token_claims(context, self._tokens)
        # Callers share one probe, so that no number of them can load the store.
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._store_problem())
        store_problem = await asyncio.shield(self._probe)
        serves, failed, state = self._models.condition()
        return pb.CheckResponse(
            received_at=received_at,
            answered_at=time.time(),
            store=self._kind,
            store_problem=store_problem,
            model_serves=serves,
            model_failed=failed,
            model_state=state,
        )

    async def _store_problem(self) -> str:
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                await self._store.get(layout.ROOT)
                # A full etcd refuses a lease as it does a write, and a lease leaves no revision behind.
                await self._store.revoke(await self._store.grant(_LEASE_SECONDS))
                await self._informer.wait_connected()
        except TimeoutError:
            return f"The store, {self._kind}, did not answer within {_STORE_SECONDS} s."
        except ReachError as error:
            return error.detail
        return ""
