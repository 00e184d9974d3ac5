"""A2A's requests, responses and error codes."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Raw

from agent_reach.errors import ReachError
from agent_reach.sidecar.protocols import jsonrpc
from agent_reach.sidecar.protocols.a2a import legacy
from agent_reach.sidecar.protocols.a2a.wire import Version, encode

TASK_NOT_FOUND, NOT_CANCELABLE, NO_PUSH, UNSUPPORTED = -32001, -32002, -32003, -32004
WRONG_CONTENT_TYPE, INVALID_RESPONSE, NO_EXTENDED_CARD, WRONG_VERSION = -32005, -32006, -32007, -32009

# Each code's name in an ErrorInfo, and the HTTP status of an agent's reply with it.
_CODES = {
    jsonrpc.PARSE_ERROR: ("JSON_PARSE", 400),
    jsonrpc.INVALID_REQUEST: ("INVALID_REQUEST", 400),
    jsonrpc.METHOD_NOT_FOUND: ("METHOD_NOT_FOUND", 501),
    jsonrpc.INVALID_PARAMS: ("INVALID_PARAMS", 400),
    jsonrpc.INTERNAL_ERROR: ("INTERNAL_ERROR", 500),
    TASK_NOT_FOUND: ("TASK_NOT_FOUND", 404),
    NOT_CANCELABLE: ("TASK_NOT_CANCELABLE", 409),
    NO_PUSH: ("PUSH_NOTIFICATION_NOT_SUPPORTED", 400),
    UNSUPPORTED: ("UNSUPPORTED_OPERATION", 400),
    WRONG_CONTENT_TYPE: ("CONTENT_TYPE_NOT_SUPPORTED", 415),
    INVALID_RESPONSE: ("INVALID_AGENT_RESPONSE", 500),
    NO_EXTENDED_CARD: ("EXTENDED_AGENT_CARD_NOT_CONFIGURED", 400),
    -32008: ("EXTENSION_SUPPORT_REQUIRED", 400),
    WRONG_VERSION: ("VERSION_NOT_SUPPORTED", 501),
}
_BY_MESH_CODE = {
    "confirmation_required": jsonrpc.INVALID_PARAMS,
    "invalid_request": jsonrpc.INVALID_PARAMS,
    "invalid_payload": jsonrpc.INVALID_PARAMS,
    "too_large": jsonrpc.INVALID_PARAMS,
    "invalid_response": INVALID_RESPONSE,
}


def status_of(error: jsonrpc.ErrorObject) -> int:
    """A code of the agent's own is a business error."""
    return _CODES[error.code][1] if error.code in _CODES else 422


class Answer(msgspec.Struct):
    result: Raw = jsonrpc.ABSENT
    error: jsonrpc.ErrorObject | None = None


class Refusal(Exception):
    """An error that A2A has its own code for."""

    def __init__(self, code: int, message: str, cause: ReachError | None = None) -> None:
        super().__init__(message)
        self.code, self.message, self.cause = code, message, cause

    @classmethod
    def of(cls, error: ReachError) -> Refusal:
        return cls(_BY_MESH_CODE.get(error.code, jsonrpc.INTERNAL_ERROR), error.detail, error)


class Responder:
    """Writes the responses to one request."""

    def __init__(self) -> None:
        self.id: str | int | None = None
        self.version: Version = "1.0"

    def result(self, result: object) -> bytes:
        written = legacy.written(result) if self.version == "0.3" else result
        return jsonrpc.framed(id=self.id, result=written)

    def error(self, failure: Refusal | ReachError) -> bytes:
        """The mesh's problem is `data` in 0.3. In 1.0 it is an ErrorInfo's metadata, which holds strings."""
        refusal = failure if isinstance(failure, Refusal) else Refusal.of(failure)
        problem = refusal.cause.to_problem() if refusal.cause else {}
        error: dict[str, Any] = {"code": refusal.code, "message": refusal.message}
        if self.version == "1.0":
            info = {
                "@type": "type.googleapis.com/google.rpc.ErrorInfo",
                "reason": _CODES.get(refusal.code, _CODES[jsonrpc.INTERNAL_ERROR])[0],
                "domain": "a2a-protocol.org",
                "metadata": {k: v if isinstance(v, str) else encode(v).decode() for k, v in problem.items()},
            }
            error["data"] = [info]
        elif problem:
            error["data"] = problem
        return jsonrpc.framed(id=self.id, error=error)


def request_body(version: Version, method: str, params: object) -> bytes:
    """A connection carries one request at a time, so the id need not vary."""
    if version == "0.3":
        method, params = legacy.METHODS[method], legacy.written(params)
    return jsonrpc.framed(id=1, method=method, params=params)
