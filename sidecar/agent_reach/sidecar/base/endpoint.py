"""The parts of an endpoint's URL."""

from typing import NamedTuple
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443, "grpcs": 443, "nats": 4222, "amqp": 5672, "amqps": 5671}


class Endpoint(NamedTuple):
    transport: str  # `https`, for the scheme `a2a+https`
    host: str
    port: int  # the transport's default if none is given, or 0 if it has no default
    authority: str  # the host and port as they were written
    path: str
    query: str


def parse_endpoint(url: str) -> Endpoint:
    parts = urlsplit(url)
    transport = parts.scheme.rpartition("+")[2]
    port = parts.port or _DEFAULT_PORTS.get(transport, 0)
    return Endpoint(transport, parts.hostname or "", port, parts.netloc, parts.path, parts.query)
