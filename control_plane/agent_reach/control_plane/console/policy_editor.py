"""The policy as YAML: read, review, apply. An edit names the revision that it began from."""

from __future__ import annotations

import asyncio
from typing import Annotated

import msgspec

from agent_reach._servers.model.policy import POLICY, only_policy
from agent_reach._servers.model.yaml_file import parse_documents, to_yaml
from agent_reach.control_plane.console.requests import ConsoleRequest
from agent_reach.control_plane.policy.changes import policy_changes
from agent_reach.control_plane.policy.revisions import UNSET
from agent_reach.errors import InvalidRequest
from agent_reach.model.codec import Document, Reader, to_json
from agent_reach.v1 import admin_pb2 as pb
from agent_reach.v1.registry_pb2 import PolicyRevision


class _Edit(Document, frozen=True):
    text: str
    based_on: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
    note: str = ""


_EDIT = Reader(_Edit, "edit")


async def get(request: ConsoleRequest) -> object:
    """The revision that is asked for, where 0 is the defaults, or else the current one."""
    if (number := request.query.get("revision")) is None:
        return _as_text(await _current(request))
    if not number.isdecimal() or len(number) > 18:
        raise InvalidRequest("The `revision` is a whole number. The history lists those kept.")
    return _as_text(await _revision(request, int(number)))


async def history(request: ConsoleRequest) -> object:
    kept = await request.rpc(request.backend.admin.ListPolicies, pb.ListPoliciesRequest())
    return [{"revision": r.revision, "applied_at": r.applied_at, "note": r.note} for r in kept.revisions]


async def review(request: ConsoleRequest) -> object:
    """What the edit changes, and what others have changed since it began."""
    edit, current = _EDIT.from_json(request.body), await _current(request)
    base = current if edit.based_on == current.revision else await _revision(request, edit.based_on)
    return {
        "revision": current.revision,
        "changes": policy_changes(base.document, await _document(edit)),
        "theirs": policy_changes(base.document, current.document),
    }


async def apply(request: ConsoleRequest) -> object:
    edit = _EDIT.from_json(request.body)
    await _current(request)  # so that nothing is parsed for a token that may not even read it
    message = pb.ApplyPolicyRequest(
        document=await _document(edit),
        note=f"console: {edit.note}".removesuffix(": "),
        based_on=edit.based_on,
    )
    return _as_text(await request.rpc(request.backend.admin.ApplyPolicy, message))


async def _current(request: ConsoleRequest) -> PolicyRevision:
    return await request.rpc(request.backend.admin.GetPolicy, pb.GetPolicyRequest())


async def _revision(request: ConsoleRequest, number: int) -> PolicyRevision:
    if not number:
        return PolicyRevision(document=UNSET.document)
    return await request.rpc(request.backend.admin.GetPolicy, pb.GetPolicyRequest(revision=number))


async def _document(edit: _Edit) -> str:
    found = await asyncio.to_thread(parse_documents, edit.text.encode(), "The text", POLICY)
    return to_json(only_policy(found, "The text")).decode()


def _as_text(found: PolicyRevision) -> object:
    return {"revision": found.revision, "text": to_yaml(msgspec.json.decode(found.document))}
