"""Takes and frees claims at the control plane."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections import OrderedDict

from agent_reach.errors import ReachError, Unavailable
from agent_reach.sidecar.base.ids import digest, new_id
from agent_reach.sidecar.control.connection import ControlConnection
from agent_reach.sidecar.control.session import call
from agent_reach.v1.claims_pb2 import AcquireRequest, Claim, ClaimId

_RPC_SECONDS = 2
_ASSUME_DOWN_SECONDS = 5
_ASSUME_UP_SECONDS = 1
_MAX_ABANDONED = 10_000


def claim_id(namespace: str, agent: str, *scope: str) -> ClaimId:
    return ClaimId(namespace=namespace, agent=agent, key=digest(*scope), nonce=new_id())


class Claims:
    def __init__(self, control: ControlConnection) -> None:
        self._control = control
        self._failed_at = self._answered_at = -math.inf
        # Nonces under which nothing ran. A release can fail, or overtake its own claim, so they are kept.
        self._abandoned: OrderedDict[str, None] = OrderedDict()
        self._unreleased: OrderedDict[str, ClaimId] = OrderedDict()
        self._to_release = asyncio.Event()

    @property
    def seem_available(self) -> bool:
        return bool(self._control.session) and time.monotonic() > self._failed_at + _ASSUME_DOWN_SECONDS

    async def are_available(self, namespace: str, agent: str) -> bool:
        """Probes the store with a claim in that scope, unless it has just answered or failed."""
        if self.seem_available and time.monotonic() > self._answered_at + _ASSUME_UP_SECONDS:
            with contextlib.suppress(ReachError):
                await self.subject_of(claim_id(namespace, agent))
        return self.seem_available

    async def acquire(self, claim: ClaimId, subject: str, *, replaces: str = "") -> Claim:
        """The key's claim, perhaps an earlier call's. Raises a `not_started` error without the store."""
        return await self._ask(AcquireRequest(id=claim, subject=subject, replaces=replaces))

    async def subject_of(self, claim: ClaimId) -> str:
        """The claim's subject, or empty if nobody holds it."""
        return (await self._ask(AcquireRequest(id=claim, only_look=True))).subject

    async def finish(self, claim: ClaimId) -> None:
        """Best effort: without it, a repeat that cannot reach this sidecar is told `unknown`."""
        if session := self._control.session:
            with contextlib.suppress(ReachError):
                await call(session.claims.Finish(claim, timeout=_RPC_SECONDS / 4))

    def abandon(self, claim: ClaimId) -> None:
        """Notes that nothing ran under `claim`, and never will."""
        self._abandoned[claim.nonce], self._unreleased[claim.nonce] = None, claim
        for kept in (self._abandoned, self._unreleased):
            if len(kept) > _MAX_ABANDONED:
                kept.popitem(last=False)
        self._to_release.set()

    def was_abandoned(self, nonce: str) -> bool:
        return nonce in self._abandoned

    async def keep_releasing(self) -> None:
        """Releases abandoned claims, so that their keys are free even if this sidecar is lost later."""
        while await self._to_release.wait():
            self._to_release.clear()
            while not await self.release_all():  # noqa: ASYNC110
                await asyncio.sleep(0.5)

    async def release_all(self) -> bool:
        """Returns whether none is left."""
        with contextlib.suppress(ReachError):
            while self._unreleased and (session := self._control.session):
                claim = next(iter(self._unreleased.values()))
                await call(session.claims.Release(claim, timeout=_RPC_SECONDS))
                self._unreleased.pop(claim.nonce, None)
        return not self._unreleased

    async def _ask(self, request: AcquireRequest) -> Claim:
        session = await self._control.current_session()
        reason = self._control.problem
        if session:
            try:
                held = await call(session.claims.Acquire(request, timeout=_RPC_SECONDS))
            except ReachError as error:
                if error.code in ("overloaded", "forbidden"):
                    raise
                self._failed_at, reason = time.monotonic(), error.detail
            else:
                self._answered_at = time.monotonic()
                return held
        raise Unavailable(f"A call with an Idempotency-Key cannot start until the key is recorded. {reason}")
