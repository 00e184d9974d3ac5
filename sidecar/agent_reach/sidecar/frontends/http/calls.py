"""The endpoints that route and deliver."""

from __future__ import annotations

import functools
import time
from urllib.parse import unquote

import msgspec

from agent_reach.errors import InvalidRequest, NotFound
from agent_reach.http.message import JSON, Request, Response, is_json
from agent_reach.model.call import CallInfo, ReachRequest
from agent_reach.model.codec import to_json
from agent_reach.model.limits import check_json_depth
from agent_reach.sidecar.context.caller import CallOptions
from agent_reach.sidecar.context.chain import agent_names, context_of
from agent_reach.sidecar.frontends.interface import Mesh, Sidecar
from agent_reach.sidecar.frontends.parsing import (
    SEND_BODY,
    accepts_stream,
    check_uncompressed,
    path_of,
    payload_of,
    query_parameters,
)
from agent_reach.sidecar.frontends.responses import as_events, untouched

# By whether the caller accepts a stream. They are made once, as these endpoints are the hot path.
_SEND_OPTIONS = {stream: CallOptions(wants_stream=stream) for stream in (False, True)}
_CALL_OPTIONS = {stream: CallOptions(wants_stream=stream, untouched=True) for stream in (False, True)}
_encode = msgspec.json.Encoder().encode


async def send(mesh: Mesh, http: Request) -> Response:
    """Routes a call and delivers it."""
    with mesh.callers.identify(http.headers) as caller:
        request, options = SEND_BODY.from_json(http.body), _SEND_OPTIONS[accepts_stream(http.headers)]
        result = await mesh.outbound.call(caller, options, request, JSON, payload_of(request))
        return as_events(result) if options.wants_stream else Response(200, _encode(result.as_reply()))


async def call(mesh: Mesh, http: Request) -> Response:
    """Delivers by name.

    The body is the payload, and the agent's status, content type and body come back untouched.
    """
    headers = http.headers
    with mesh.callers.identify(headers) as caller:
        content_type, options = headers.get(b"content-type", b""), _CALL_OPTIONS[accepts_stream(headers)]
        check_uncompressed(headers)
        if is_json(content_type):
            check_json_depth(http.body)
        request = _request_in(http.target)
        return untouched(await mesh.outbound.call(caller, options, request, content_type, http.body))


async def route(mesh: Mesh, http: Request) -> Response:
    """Says where a call would go, and why."""
    caller, request = mesh.callers.identify(http.headers), SEND_BODY.from_json(http.body)
    return Response(200, to_json(await mesh.outbound.selector.explain(caller, request)))


async def context(sidecar: Sidecar, http: Request) -> Response:
    """What an agent may know of its call."""
    running = sidecar.callers.running.get(path_of(http.target).rpartition(b"/")[2].decode("latin-1"))
    if running is None:
        raise NotFound("No running call has this handle. Ask the agent's own sidecar, while the call runs.")
    call, declared = running.call, context_of(running.call)
    accounts = await sidecar.accounts.balances(call.accounts, running.capability.policy.timeout.connect)
    info = CallInfo(
        task_id=call.message_id,
        parent_task_id=call.parent_id,
        context_lifecycle_id=call.lifecycle_id,
        trace_id=call.trace_id,
        path=agent_names(running.path),
        route_score=call.score,
        summary=declared.summary,
        user=declared.user,
        scopes=declared.scopes or [],
        fields=declared.fields,
        priority=call.priority,
        time_left=round(max(running.deadline - time.monotonic(), 0), 3),
        tokens_left=max(min(account.token_budget - account.tokens for account in accounts), 0),
        calls_left=min(account.max_calls - account.calls for account in accounts),
    )
    return Response(200, to_json(info))


@functools.lru_cache(maxsize=256)
def _request_in(target: bytes) -> ReachRequest:
    """Reads /v1/call/AGENT/CAPABILITY?namespace=…&timeout=…&priority=…"""
    agent, _, capability = path_of(target, b"/v1/call/").partition(b"/")
    options: dict[str, object] = {
        name: int(value) if name != "namespace" and value.isdecimal() and len(value) < 13 else value
        for name, value in query_parameters(
            target, "namespace", "timeout", "priority", "token_budget", "conversation"
        ).items()
    }
    if not agent:
        raise InvalidRequest("The path names no agent. Use /v1/call/AGENT/CAPABILITY.")
    return SEND_BODY.from_builtins({"agent": unquote(agent), "capability": unquote(capability), **options})
