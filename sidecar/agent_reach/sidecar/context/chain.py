"""What a call inherits from the call that it was made in: its place, its limits and its context."""

from __future__ import annotations

import msgspec

from agent_reach.errors import BudgetExceeded, LoopDetected, TooLarge
from agent_reach.model.call import CallContext, ReachRequest
from agent_reach.model.limits import MAX_HEADERS
from agent_reach.sidecar.base.ids import new_id
from agent_reach.sidecar.context.caller import Caller, CallOptions
from agent_reach.sidecar.link.messages import Call
from agent_reach.sidecar.payload.redact import redact
from agent_reach.sidecar.routing.target import Target

_decode_context = msgspec.json.Decoder(CallContext).decode


def new_call(
    caller: Caller,
    options: CallOptions,
    request: ReachRequest,
    target: Target,
    score: float | None,
    content_type: bytes,
    body: bytes,
) -> Call:
    """The message to send over the link. Raises if it would make a loop, or too deep a chain."""
    policy = target.policy
    asked = request.priority
    priority = getattr(policy.priority, asked or "normal") if not isinstance(asked, int) else asked
    call = Call(
        new_id(),
        target.capability,
        content_type,
        body,
        caller.namespace,
        caller.name,
        caller.idempotency_key or options.generated_key,
        options.wants_stream,
        priority,
        score,
        caller.trace_id,
        caller.trace_flags,
        new_id(),
        policy.chain.max_depth,
        untouched=options.untouched,
        proxied=options.proxied,
        conversation=options.conversation,
        native=options.native,
    )
    if caller.parent:
        parent = caller.parent.call
        call.lifecycle_id, call.parent_id = parent.lifecycle_id, parent.message_id
        call.path, call.accounts, call.context = caller.parent.path, parent.accounts, parent.context
        call.priority = parent.priority if asked is None else min(priority, parent.priority)
        call.max_depth = min(call.max_depth, parent.max_depth)
        check_path(call, target.qualified_name, allow_reentry=policy.chain.allow_reentry)
    if request.context:
        call.context = _declare(request.context, context_of(call) if caller.parent else None)
    if call.context and target.context_redactions:
        call.context = redact(call.context, target.context_redactions)
    return call


def check_path(call: Call, target: str, *, allow_reentry: bool) -> None:
    loops = target in call.path and not allow_reentry
    if loops or len(call.path) >= call.max_depth:
        path = agent_names((*call.path, target))
        shown = " → ".join(path)
        if loops:
            raise LoopDetected(
                f"This call would go round in a circle: {shown}. "
                "If that is meant, set `chain.allow_reentry`.",
                path=path,
            )
        raise BudgetExceeded(
            f"The chain would pass `chain.max_depth` ({call.max_depth}): {shown}. "
            "Shorten it, or raise the limit.",
            limit="max_depth",
            path=path,
        )


def agent_names(path: tuple[str, ...]) -> list[str]:
    return [qualified.rpartition("/")[2] for qualified in path]


def context_of(call: Call) -> CallContext:
    return _decode_context(call.context or b"{}")


def _declare(given: CallContext, parent: CallContext | None) -> bytes:
    if parent:
        held = parent.scopes or []
        given = CallContext(
            summary=parent.summary if given.summary is None else given.summary,
            user=parent.user,
            scopes=parent.scopes
            if given.scopes is None
            else [scope for scope in given.scopes if scope in held],
            fields=parent.fields | given.fields,
        )
    encoded = msgspec.json.encode(given)
    if len(encoded) > MAX_HEADERS:
        raise TooLarge(
            f"`context` is over the limit of {MAX_HEADERS >> 10} KiB. Put bulk data in the payload."
        )
    return encoded
