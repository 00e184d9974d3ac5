"""The endpoints that route and deliver."""

from __future__ import annotations

import codecs
import functools
import time
from urllib.parse import unquote

import msgspec

from agent_reach.errors import InvalidRequest, NotFound
from agent_reach.http.message import JSON, Headers, Request, Response, is_json
from agent_reach.model.call import CallInfo, ReachRequest
from agent_reach.model.codec import Reader, to_json
from agent_reach.model.duration import Duration
from agent_reach.model.limits import check_json_depth
from agent_reach.sidecar.app import App
from agent_reach.sidecar.context.caller import Caller
from agent_reach.sidecar.context.chain import agent_names, context_of
from agent_reach.sidecar.frontends.http import envelope
from agent_reach.sidecar.frontends.http.query import query_parameters
from agent_reach.sidecar.outbound.collect import collected


class SendBody(ReachRequest, kw_only=True, frozen=True):
    payload: msgspec.Raw = msgspec.Raw(b"null")  # never parsed into numbers, so it arrives as it was sent


_SEND = Reader(SendBody, "request", wrapping=1)
read_request = _SEND.from_json


async def send(core: App, http: Request) -> Response:
    with Caller(http.headers, core.identity, core.inbound.visits) as origin:
        request = read_request(http.body)
        delivery, reply = await core.outbound.call(origin, request, JSON, payload_of(request))
        if origin.wants_stream:
            return envelope.as_events(delivery, reply)
        return envelope.enveloped(delivery, await collected(reply) if reply.stream else reply)


async def call(core: App, http: Request) -> Response:
    headers = http.headers
    with Caller(headers, core.identity, core.inbound.visits) as origin:
        content_type = headers.get(b"content-type", b"")
        origin.untouched = True
        check_uncompressed(headers)
        if is_json(content_type):
            check_json_depth(http.body)
        return envelope.untouched(
            *await core.outbound.call(origin, _request_in(http.target), content_type, http.body)
        )


async def route(core: App, http: Request) -> Response:
    origin = Caller(http.headers, core.identity, core.inbound.visits)
    return Response(200, to_json(await core.resolver.explain(origin, read_request(http.body))))


async def context(core: App, http: Request) -> Response:
    visit = core.inbound.visits.get(http.target.partition(b"?")[0].rpartition(b"/")[2].decode("latin-1"))
    if visit is None:
        raise NotFound("No running call has this handle. Ask the agent's own sidecar, while the call runs.")
    call, declared = visit.call, context_of(visit.call)
    accounts = await core.accounts.balances(call.accounts, visit.capability.policy.timeout.connect)
    info = CallInfo(
        task_id=call.message_id,
        parent_task_id=call.parent_id,
        context_lifecycle_id=call.lifecycle_id,
        trace_id=call.trace_id,
        path=agent_names(visit.path),
        route_score=call.score,
        summary=declared.summary,
        user=declared.user,
        scopes=declared.scopes or [],
        fields=declared.fields,
        priority=call.priority,
        time_left=round(max(visit.deadline - time.monotonic(), 0), 3),
        tokens_left=max(min(account.token_budget - account.tokens for account in accounts), 0),
        calls_left=min(account.max_calls - account.calls for account in accounts),
    )
    return Response(200, to_json(info))


def check_uncompressed(headers: Headers) -> None:
    if b"content-encoding" in headers and headers[b"content-encoding"] != b"identity":
        raise InvalidRequest(
            "A compressed body cannot be checked. Send it with no Content-Encoding.", status=415
        )


def timeout_in(headers: Headers) -> Duration | None:
    """For a way in whose protocol has no timeout of its own."""
    if b"reach-timeout-ms" not in headers:
        return None
    try:
        return Duration.parse(headers[b"reach-timeout-ms"].decode() + "ms")
    except ValueError:
        raise InvalidRequest("Reach-Timeout-Ms must be a number of milliseconds, from 1.") from None


def payload_of(request: SendBody) -> bytes:
    payload = bytes(request.payload)
    if payload == b"null":
        return to_json({"query": request.query} if request.query else {})
    if not payload.isascii():
        try:
            codecs.utf_8_decode(payload, None, True)
        except UnicodeDecodeError as error:
            raise InvalidRequest(
                f"`payload` is not valid UTF-8: {error.reason} at byte {error.start}."
            ) from None
    return payload


@functools.lru_cache(maxsize=256)
def _request_in(target: bytes) -> ReachRequest:
    """Reads /v1/call/AGENT/CAPABILITY?namespace=…&timeout=…&priority=…"""
    agent, _, capability = target.partition(b"?")[0].removeprefix(b"/v1/call/").partition(b"/")
    options: dict[str, object] = {
        name: int(value) if name != "namespace" and value.isdecimal() and len(value) < 13 else value
        for name, value in query_parameters(
            target, "namespace", "timeout", "priority", "token_budget", "conversation"
        ).items()
    }
    if not agent:
        raise InvalidRequest("The path names no agent. Use /v1/call/AGENT/CAPABILITY.")
    return _SEND.from_builtins({"agent": unquote(agent), "capability": unquote(capability), **options})
