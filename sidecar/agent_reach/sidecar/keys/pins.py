"""Sends every repeat of a keyed call to the target that the first one went to.

A key is scoped by its target. Where the mesh chose that target, a change in load or in the registry
could choose another for the repeat, which would then do the work again.
"""

from __future__ import annotations

import msgspec

from agent_reach.errors import NotFound, OutcomeUnknown
from agent_reach.model.call import ReachRequest
from agent_reach.sidecar.keys.claims import Claims, claim_id
from agent_reach.sidecar.lookup import Lookup
from agent_reach.sidecar.origin import Origin
from agent_reach.sidecar.target import Target


class Pins:
    def __init__(self, claims: Claims, lookup: Lookup, home: str) -> None:
        self._claims, self._lookup, self._home = claims, lookup, home

    async def first_target(self, origin: Origin, request: ReachRequest, chosen: Target) -> Target:
        capability = request.capability or request.target_capability or ""
        if chosen.repeatable or (request.agent and (capability or not request.query)):
            return chosen
        asked = request.namespace or "", request.agent or "", capability, request.query or ""
        pin = claim_id(
            origin.namespace or self._home, origin.name, origin.namespace, origin.idempotency_key, *asked
        )
        subject = msgspec.json.encode([chosen.namespace, chosen.agent, chosen.capability]).decode()
        held = await self._claims.acquire(pin, subject)
        if held.subject == subject:
            return chosen
        namespace, agent, capability = msgspec.json.decode(held.subject, type=tuple[str, str, str])
        try:
            return self._lookup.find(origin.namespace, namespace, agent, capability)[0]
        except NotFound:
            raise OutcomeUnknown(
                f"The first call with this key went to `{agent}`, which has left the mesh. "
                "Check whether the work was done before sending it with a new key."
            ) from None
