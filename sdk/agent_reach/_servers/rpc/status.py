"""Carries typed errors across gRPC."""

from __future__ import annotations

from typing import Any, NoReturn

import grpc
import msgspec

from agent_reach.errors import AgentError, DeadlineExceeded, ReachError, Unavailable

_PROBLEM = "reach-problem-bin"
# Clients drop trailers past 8 KiB. A byte of the message may take three there, and the problem is in base64.
_MAX_TEXT = 700
_MAX_PROBLEM = 3800
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    402: grpc.StatusCode.RESOURCE_EXHAUSTED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    409: grpc.StatusCode.ABORTED,
    410: grpc.StatusCode.DATA_LOSS,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    422: grpc.StatusCode.INVALID_ARGUMENT,
    428: grpc.StatusCode.FAILED_PRECONDITION,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    501: grpc.StatusCode.UNIMPLEMENTED,
    502: grpc.StatusCode.FAILED_PRECONDITION,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
    508: grpc.StatusCode.FAILED_PRECONDITION,
}


async def abort(context: grpc.aio.ServicerContext[Any, Any], error: ReachError) -> NoReturn:
    code = _CODES.get(error.status, grpc.StatusCode.UNKNOWN)
    if error.status in (502, 503) and error.outcome != "not_started":
        code = grpc.StatusCode.UNKNOWN  # clients take the other two to mean that nothing ran
    message = f"{error.code} ({error.outcome}): {error.detail}"
    if isinstance(error, AgentError):
        message += f" {_as_text(error.reply)}"
    await context.abort(code, _truncate_text(message), ((_PROBLEM, _truncate_problem(error.to_problem())),))


def _truncate_problem(problem: dict[str, Any]) -> bytes:
    """Shortens the largest members until the problem fits, and names them in `truncated`."""
    while len(encoded := msgspec.json.encode(problem)) > _MAX_PROBLEM:
        cut = problem.setdefault("truncated", [])
        name = max(problem, key=lambda member: len(msgspec.json.encode(problem[member])))
        value = problem[name]
        if isinstance(value, list):
            problem[name] = value[: len(value) // 2]
        else:
            text = _as_text(value)
            problem[name] = text[: min(len(text) * 3 // 4, _MAX_PROBLEM)]
        if name not in cut:
            cut.append(name)
    return encoded


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _truncate_text(text: str) -> str:
    return text.encode()[:_MAX_TEXT].decode(errors="ignore")


def problem_in(trailers: Any) -> ReachError | None:
    for name, value in trailers or ():
        if name == _PROBLEM:
            return ReachError.from_problem(msgspec.json.decode(value))
    return None


def from_rpc_error(error: Any) -> ReachError:
    """The typed error behind a failed call to the control plane, blocking or async."""
    if problem := problem_in(error.trailing_metadata()):
        return problem
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return DeadlineExceeded(
            "The control plane did not answer in time. Check that it and its store are up."
        )
    return Unavailable(f"The control plane cannot be reached ({error.details()}). Check that it is up.")
