"""The copies of the policy that sidecars hold: sealed on the way out, and put back if the store lost them."""

from __future__ import annotations

import functools

import msgspec

from agent_reach._servers.model.policy import POLICY, Policy
from agent_reach.control_plane.identity.authority import Authority
from agent_reach.control_plane.identity.signed_records import RecordSigner
from agent_reach.control_plane.policy.revisions import Policies, to_message, to_restore
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.registry.visibility import share_of
from agent_reach.control_plane.store.layout import PolicyRecord
from agent_reach.control_plane.store.loops import retry_forever
from agent_reach.model.codec import to_json
from agent_reach.v1.registry_pb2 import PolicyRevision


class PolicyCopies:
    def __init__(self, authority: Authority, policies: Policies, informer: Informer) -> None:
        self._signer, self._policies, self._informer = RecordSigner(authority, b"policy"), policies, informer

    def sealed(self, record: PolicyRecord, scope: str) -> PolicyRevision:
        """A tenant can read only its part. The seal holds the whole policy, so any sidecar can restore it."""
        message = shown_to(scope, record)
        message.seal = self._signer.seal(_content(message), msgspec.msgpack.encode(record))
        return message

    async def restore_from(self, offered: PolicyRevision) -> None:
        """Returns once the informer has this policy or a later one. Asks the store only if it lacks it."""
        if not (payload := self._signer.open(_content(offered), offered.seal)):
            return
        copy = msgspec.msgpack.decode(payload, type=PolicyRecord)

        async def put_back() -> None:
            if to_restore(self._informer.policy_record, copy):
                await self._informer.wait_connected()
                await self._informer.wait_for(await self._policies.put_back(copy))

        await retry_forever("put the policy back", put_back)


def shown_to(scope: str, record: PolicyRecord) -> PolicyRevision:
    message = to_message(record)
    if scope:
        message.document = to_json(share_of(_parsed(record.document), scope).to_send()).decode()
        message.note = ""
    return message


@functools.lru_cache(maxsize=1)
def _parsed(document: str) -> Policy:
    return POLICY.from_json(document.encode())


def _content(policy: PolicyRevision) -> bytes:
    return msgspec.msgpack.encode((policy.revision, policy.document, policy.applied_at, policy.note))
