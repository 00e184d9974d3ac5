"""Checks that a sidecar reports only calls in its own scope, and hides candidates outside a viewer's."""

from __future__ import annotations

from msgspec.structs import replace

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach._servers.model.policy import Policy
from agent_reach._servers.model.record import CallRecord
from agent_reach._servers.model.reports import Flow
from agent_reach.model.call import Candidate


def may_report(sidecar: SidecarIdentity, half: CallRecord | Flow) -> bool:
    """Whether this half of a call can have run at that sidecar."""
    if half.side == "inbound":
        return sidecar.may_host(half.namespace, half.agent)
    return sidecar.may_host(half.caller_namespace, half.caller or sidecar.agent)


def may_use(policy: Policy, scope: str, namespace: str, capability: str | None = None) -> bool:
    return any(policy.allows(caller, namespace, capability) for caller in policy.callers_within(scope))


def with_visible_candidates(record: CallRecord, policy: Policy, scope: str) -> CallRecord:
    if not scope or not record.routed:
        return record

    def is_visible(candidate: Candidate) -> bool:
        return may_use(policy, scope, candidate.namespace, candidate.capability)

    decision = record.routed.decision
    if len(visible := list(filter(is_visible, decision.candidates))) == len(decision.candidates):
        return record
    # Reasons and notes may name a candidate that is now hidden.
    narrowed = replace(
        decision,
        selected=decision.selected if decision.selected and is_visible(decision.selected) else None,
        candidates=[replace(c, rejected_reason=c.rejected_reason and "not chosen") for c in visible],
        notes=[],
    )
    return replace(record, routed=replace(record.routed, decision=narrowed))
