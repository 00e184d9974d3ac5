"""Reads the parts of a request that several frontends share."""

from __future__ import annotations

import codecs
from urllib.parse import parse_qsl

import msgspec

from agent_reach.errors import InvalidRequest
from agent_reach.http.message import EVENT_STREAM, Headers
from agent_reach.model.call import ReachRequest
from agent_reach.model.codec import Reader, to_json
from agent_reach.model.duration import Duration


class SendBody(ReachRequest, kw_only=True, frozen=True):
    payload: msgspec.Raw = msgspec.Raw(b"null")  # never parsed into numbers, so it arrives as it was sent


SEND_BODY = Reader(SendBody, "request", wrapping=1)


def path_of(target: bytes, after: bytes = b"") -> bytes:
    """A request's path, without its query or the prefix `after`. It is still percent-encoded."""
    return target.partition(b"?")[0].removeprefix(after)


def query_parameters(target: bytes, *allowed: str) -> dict[str, str]:
    """An unknown parameter is refused, since ignoring a filter would give a wrong answer."""
    parameters = dict(parse_qsl(target.partition(b"?")[2].decode(errors="replace")))
    for name in parameters.keys() - set(allowed):
        raise InvalidRequest(
            f"Unknown query parameter `{name[:100]}`. The parameters are: {', '.join(allowed)}."
        )
    return parameters


def accepts_stream(headers: Headers) -> bool:
    return b"accept" in headers and EVENT_STREAM in headers[b"accept"]


def check_uncompressed(headers: Headers) -> None:
    if b"content-encoding" in headers and headers[b"content-encoding"] != b"identity":
        raise InvalidRequest(
            "A compressed body cannot be checked. Send it with no Content-Encoding.", status=415
        )


def timeout_in(headers: Headers) -> Duration | None:
    """For a frontend whose protocol has no timeout of its own."""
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
