"""Carries typed errors across gRPC."""

from __future__ import annotations

from typing import Any, NoReturn

import grpc
import msgspec

from agent_reach.errors import DeadlineExceeded, ReachError, Unavailable

_PROBLEM = "reach-problem-bin"
_LONGEST_DETAIL = 600  # gRPC drops trailers past 8 KiB
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    402: grpc.StatusCode.RESOURCE_EXHAUSTED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    409: grpc.StatusCode.ABORTED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    422: grpc.StatusCode.INVALID_ARGUMENT,
    502: grpc.StatusCode.FAILED_PRECONDITION,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}


async def abort(context: grpc.aio.ServicerContext[Any, Any], error: ReachError) -> NoReturn:
    detail = error.detail[:_LONGEST_DETAIL]
    problem = msgspec.json.encode(error.to_problem() | {"detail": detail})
    await context.abort(_CODES.get(error.status, grpc.StatusCode.UNKNOWN), detail, ((_PROBLEM, problem),))


def from_rpc_error(error: Any) -> ReachError:
    """The typed error behind a failed call to the control plane, blocking or async."""
    for name, value in error.trailing_metadata() or ():
        if name == _PROBLEM:
            return ReachError.from_problem(msgspec.json.decode(value))
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return DeadlineExceeded(
            "The control plane did not answer in time. Check that it and its store are up."
        )
    return Unavailable(f"The control plane cannot be reached ({error.details()}). Check that it is up.")
