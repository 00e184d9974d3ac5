"""Sends every repeat of a keyed call to the target that the first one went to.

A key is scoped by its target. Where the mesh chose that target, a change in load or in the registry
could choose another for the repeat, which would then do the work again.
"""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable

from agent_reach.errors import OutcomeUnknown, ReachError
from agent_reach.model.call import ReachRequest
from agent_reach.sidecar.base.ids import digest
from agent_reach.sidecar.context.caller import Caller
from agent_reach.sidecar.idempotency.claims import Claims, claim_id
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.sidecar.routing.target import Target


class StickyTargets:
    def __init__(self, claims: Claims, table: RouteTable, home: str) -> None:
        self._claims, self._table, self._home = claims, table, home

    async def first_target(
        self, caller: Caller, request: ReachRequest, chosen: Target, check: Callable[[], Awaitable[object]]
    ) -> Target:
        """`check` raises if the call to `chosen` would be refused, so that the key stays free."""
        capability = request.capability or request.target_capability or ""
        home = caller.namespace or self._home
        by_name = bool(request.agent and capability)
        asked = (
            request.namespace or "",
            request.agent or "",
            capability,
            "" if by_name else request.query or "",
        )
        claim = claim_id(home, caller.name, caller.namespace, caller.idempotency_key, *asked)
        subject = digest(chosen.namespace, chosen.agent) + digest(chosen.capability)
        if chosen.repeatable:
            first = ""
            if self._claims.seem_available:
                with contextlib.suppress(ReachError):
                    first = await self._claims.subject_of(claim)
        elif by_name and chosen.namespace == (request.namespace or home):
            # Nothing can outrank an exact name later, but this target may be newer than the first call.
            first = await self._claims.subject_of(claim)
        elif not (first := await self._claims.subject_of(claim)):
            await check()
            first = (await self._claims.acquire(claim, subject)).subject
        if first in ("", subject):
            return chosen
        # A claim has room only for digests. The choice seldom changes, so searching for them is cheap enough.
        for namespaces in self._table.by_name.values():
            for replicas in namespaces.values():
                if first.startswith(digest(replicas.namespace, replicas.name)):
                    for name in replicas.capabilities():
                        if first.endswith(digest(name)):
                            return self._table.target(replicas, name)
        raise OutcomeUnknown(
            "The first call with this key went to a capability that has left the mesh. "
            "Check whether the work was done before sending it with a new key."
        )
