"""Queue endpoints, and the messages that make up a call."""

from __future__ import annotations

import re
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec import Struct

from agent_reach.errors import InvalidRequest

PORTS = {"nats": 4222, "amqp": 5672, "amqps": 5671}

# Headers of a call, besides those that every agent gets.
REPLY_TO, EXPIRES = "reach-reply-to", "reach-expires"
# Of a reply. A stream is several, numbered from 0, and all but the last have MORE.
STATUS, PART, MORE = "reach-status", "reach-part", "reach-more"
# Of a consumer's claim to a call, and of the sidecar's verdict on it.
CLAIM, INBOX, VERDICT, WINDOW = "reach-claim", "reach-inbox", "reach-verdict", "reach-window"

NOBODY = ":nobody"  # set when the broker reports that no consumer got a call

CLAIM_SECONDS = 1  # how often a consumer repeats its claim

# Reply addresses must match this, because publishing to any other subject could be a command to the broker.
_MAILBOX = re.compile(r"reach\.(inbox|replies)(\.[\w-]{1,64}){1,2}", re.ASCII)
_SUBJECT = re.compile(r"(?!reach\.)[\w-]+(\.[\w-]+)*")
_JETSTREAM_NAME = re.compile(r"[\w-]+")
_QUEUE = re.compile(r"(?!reach\.|amq\.)[\w.:-]{1,255}", re.ASCII)


class Message(Struct, frozen=True):
    """One message. `id` is that of the call which it belongs to, and header names are in lower case."""

    id: str
    headers: dict[str, str]
    body: bytes = b""


class BrokerEndpoint(Struct, frozen=True):
    """A parsed queue endpoint. `name` is a subject or a queue."""

    scheme: str
    host: str
    port: int
    name: str
    vhost: str = "/"
    stream: str = ""
    consumer: str = ""

    @property
    def durable(self) -> bool:
        """Whether the broker keeps calls and replies."""
        return self.scheme != "nats" or bool(self.stream)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_endpoint(endpoint: str) -> BrokerEndpoint:
    url = urlsplit(endpoint)
    *above, name = (unquote(step) for step in url.path.removeprefix("/").split("/"))
    broker = url.scheme, url.hostname or "", url.port or PORTS[url.scheme]
    if url.scheme == "nats":
        options = dict(parse_qsl(url.query, keep_blank_values=True))
        known = options.keys() in (set(), {"stream"}, {"stream", "consumer"})
        named = all(map(_JETSTREAM_NAME.fullmatch, options.values()))
        if known and named and not above and _SUBJECT.fullmatch(name):
            consumer = options.get("consumer", name.replace(".", "_"))
            return BrokerEndpoint(*broker, name, stream=options.get("stream", ""), consumer=consumer)
        form = "nats://HOST:PORT/SUBJECT, with no wildcard, and with ?stream=NAME for JetStream"
    elif len(above) < 2 and not url.query and _QUEUE.fullmatch(name):
        return BrokerEndpoint(*broker, name, vhost="".join(above) or "/")
    else:
        form = f"{url.scheme}://HOST:PORT/QUEUE or {url.scheme}://HOST:PORT/VHOST/QUEUE"
    raise InvalidRequest(
        f"`endpoint` must be {form}; names that begin with `reach.` are taken. Got {endpoint!r:.200}.",
        field="endpoint",
    )


def is_mailbox(address: str) -> bool:
    return bool(_MAILBOX.fullmatch(address))


def number_in(headers: dict[str, str], name: str, default: int = 0) -> int:
    """-1 if the header holds anything but a whole number."""
    text = headers.get(name, str(default))
    return int(text) if text.isdecimal() and len(text) < 19 else -1
