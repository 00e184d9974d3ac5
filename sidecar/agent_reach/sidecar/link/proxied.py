"""Which parts of an intercepted HTTP request and its response cross the mesh."""

from __future__ import annotations

import re

from agent_reach.errors import InvalidRequest
from agent_reach.http.message import Headers
from agent_reach.sidecar.link.messages import Proxied

HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade expect content-length".split()
)
# The mesh writes these itself. With no Accept-Encoding, a reply can be read for usage and redaction.
_SET_BY_MESH = HOP_BY_HOP | frozenset(
    b"host content-type accept-encoding idempotency-key traceparent tracestate baggage retry-after".split()
)
_REQUEST_LINE = re.compile(rb"(?!CONNECT )[A-Z-]+ /[!-~\x80-\xff]*")


def crosses(name: bytes) -> bool:
    return name.islower() and name not in _SET_BY_MESH and not name.startswith(b"reach-")


def end_to_end(headers: Headers) -> list[tuple[bytes, bytes]]:
    named = {name.strip() for name in headers.get(b"connection", b"").lower().split(b",")}
    return [
        (name, value)
        for name, values in headers.items()
        if crosses(name) and name not in named
        for value in values.split(b"\n")
    ]


def checked(proxied: Proxied | None) -> tuple[bytes, bytes, list[tuple[bytes, bytes]]]:
    """Validates and filters a request again, since the caller's sidecar is not trusted to have done so."""
    if not (proxied and _REQUEST_LINE.fullmatch(proxied.method + b" " + proxied.target)):
        raise InvalidRequest("The proxied request has a method or a path that cannot be sent on.")
    return proxied.method, proxied.target, [header for header in proxied.headers if crosses(header[0])]
