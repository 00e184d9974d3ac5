"""Between the Gateway service's messages and the mesh's own."""

from __future__ import annotations

from typing import Any

import msgspec

from agent_reach.errors import InvalidRequest
from agent_reach.http.events import Event
from agent_reach.model.call import Decision, ReachReply
from agent_reach.model.codec import to_builtins, to_json
from agent_reach.model.limits import MAX_BODY, body_too_large, check_json_depth
from agent_reach.sidecar.frontends.parsing import SEND_BODY, SendBody
from agent_reach.v1.gateway_pb2 import RouteDecision, SendRequest, SendResponse

_MAX_TRANSIT_SECONDS = 0.1
_MAX_TIMEOUT_SECONDS = 86400


def request_from(message: SendRequest, seconds_left: float | None) -> SendBody:
    """Goes through the reader of /v1/send, so that both refuse the same requests."""
    fields: dict[str, Any] = {
        field.name: list(value) if field.is_repeated else value for field, value in message.ListFields()
    }
    fields.pop("problem_in_response", None)
    for name in fields.keys() & {"payload", "context"}:
        fields[name] = _json_in(name, fields[name].encode())
    if seconds_left is not None:
        # A little short of the deadline, so that the caller still hears which limit fired, and the outcome.
        seconds = seconds_left - min(_MAX_TRANSIT_SECONDS, seconds_left / 5)
        fields["timeout"] = min(max(seconds, 0.001), _MAX_TIMEOUT_SECONDS)
    body = to_json(fields)
    if len(body) > MAX_BODY:
        raise body_too_large()
    return SEND_BODY.from_json(body)


def response_from(reply: ReachReply) -> SendResponse:
    usage = msgspec.structs.asdict(reply.usage)
    converted: dict[str, Any] = {
        "result": to_json(reply.result),
        "payload": None if reply.payload is None else to_json(reply.payload),
        "usage": usage if any(usage.values()) else None,
    }
    return SendResponse(**msgspec.structs.asdict(reply) | converted)


def result_of(event: Event) -> str:
    """As JSON. Raises the error that the event carries."""
    value = event.value()
    return (to_json(value) if isinstance(value, str) else event.data).decode()


def decision_from(decision: Decision) -> RouteDecision:
    payload = None if decision.payload is None else to_json(decision.payload)
    return RouteDecision(**to_builtins(decision) | {"payload": payload})


def _json_in(field: str, text: bytes) -> msgspec.Raw:
    check_json_depth(text)
    try:
        return msgspec.json.decode(text, type=msgspec.Raw)
    except ValueError as error:
        raise InvalidRequest(
            f'`{field}` must be JSON text, such as {{"invoice": "INV-7"}}: {error}.', field=field
        ) from None
