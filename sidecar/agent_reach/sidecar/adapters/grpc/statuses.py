"""Maps the gRPC status of a call that was sent to a reply and an outcome."""

from __future__ import annotations

import base64

import grpc
import msgspec
from grpc import StatusCode

from agent_reach.errors import InvalidResponse
from agent_reach.http.client import ReplyLost
from agent_reach.http.message import JSON
from agent_reach.model.limits import MAX_BODY
from agent_reach.sidecar.link.messages import Reply

_HTTP_STATUSES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.ABORTED: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.CANCELLED: 502,
    StatusCode.DEADLINE_EXCEEDED: 504,
}
# gRPC itself, or a proxy, gives these for a stream that was reset while the work went on.
_OUTCOME_UNKNOWN = StatusCode.CANCELLED, StatusCode.DEADLINE_EXCEEDED, StatusCode.INTERNAL


def status_text(error: grpc.aio.AioRpcError) -> str:
    return f"{error.code().name}: {error.details() or 'no details':.400}"


def failure_reply(error: grpc.aio.AioRpcError) -> Reply:
    """The agent's error as a reply. Raises if the status did not come from the agent."""
    code, message = error.code(), error.details() or ""
    if code is StatusCode.UNAVAILABLE:
        raise ReplyLost(f"gRPC reported {status_text(error)}")
    if code is StatusCode.RESOURCE_EXHAUSTED and "CLIENT: Received message larger than max" in message:
        raise InvalidResponse(f"A gRPC reply is over the limit of {MAX_BODY >> 20} MiB. Return less.")
    body = {"code": code.name, "message": message}
    details = (error.trailing_metadata() or grpc.aio.Metadata()).get("grpc-status-details-bin")
    if isinstance(details, bytes):
        body["status_details"] = base64.b64encode(details).decode()
    status = _HTTP_STATUSES.get(code, 500)
    return Reply(
        status,
        JSON,
        msgspec.json.encode(body),
        "unknown" if code in _OUTCOME_UNKNOWN else "finished",
        faulty=status >= 500 and code is not StatusCode.UNIMPLEMENTED,  # its other methods may still work
    )
