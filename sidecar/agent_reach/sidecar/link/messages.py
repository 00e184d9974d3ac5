"""The messages of a link. Fields are positional on the wire: add new ones last, with a default."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec

from agent_reach.errors import Outcome, ReachError
from agent_reach.http.message import PROBLEM_JSON


class Message(msgspec.Struct, array_like=True, gc=False):
    pass


class AccountRef(Message):
    """The sidecar and the account that hold a chain's budget."""

    sidecar_id: str
    address: str
    account_id: str


class Proxied(Message):
    """The method, target and headers of a request that came through HTTP_PROXY."""

    method: bytes
    target: bytes
    headers: list[tuple[bytes, bytes]]


class Call(Message, tag=1):
    message_id: str
    capability: str
    content_type: bytes
    body: bytes
    caller_namespace: str  # empty for a sidecar whose scope is the whole mesh
    caller: str  # an agent's name; empty where the caller is the sidecar's scope
    idempotency_key: str
    wants_stream: bool
    priority: int
    score: float | None
    trace_id: str
    trace_flags: str
    lifecycle_id: str
    max_depth: int
    parent_id: str | None = None
    path: tuple[str, ...] = ()  # the ancestors, as NAMESPACE/NAME
    accounts: tuple[AccountRef, ...] = ()
    context: bytes = b""  # a CallContext as JSON, or empty
    untouched: bool = False  # the reply is not to be parsed or checked
    proxied: Proxied | None = None
    conversation: str = ""  # what the adapter put in an earlier reply
    replay_only: bool = False  # it is too late to start, so only a stored result will do

    # These are set for each attempt.
    instance: str = ""
    time_left: float = 0  # seconds until the reply must begin
    limit: str = ""  # the setting behind `time_left`
    stream_left: float = 0  # until a stream must end
    chain_left: float = 0  # until unsafe work is no longer waited for

    native: bytes = b""  # the rest of the caller's request, for an agent that speaks the same protocol
    attempt_id: str = ""  # span ids are cut from it; empty on the first attempt, which uses `message_id`
    query_digest: str = ""  # of the query that filled the body; repeats of a key compare this instead


class QueryStatus(Message, tag=2):
    """Asks what became of a call whose link was lost."""

    link_id: str
    call_id: int


class Cancel(Message, tag=3):
    pass


class Credit(Message, tag=4):
    """The caller has read this many bytes of a stream."""

    size: int


class Ack(Message, tag=5):
    """These replies arrived, so they need not be kept."""

    call_ids: list[int]


class Ping(Message, tag=6):
    pass


class Charge(Message, tag=7):
    """Asks a chain's account to allow one more call."""

    account_id: str


class Settle(Message, tag=8):
    """Tells a chain's account what a call spent."""

    account_id: str
    tokens: int
    ended: bool


class AccountQuery(Message, tag=9):
    account_id: str


class Fetch(Message, tag=10):
    """Asks the owner of an idempotency key's claim for the result."""

    namespace: str
    agent: str
    key: str
    nonce: str
    wait: float  # seconds, if the work is still running


class Reply(Message, tag=20):
    """How an attempt ended: the agent's answer, or the mesh's own error with its problem as the body."""

    status: int = 200
    content_type: bytes = b""
    body: bytes = b""
    outcome: Outcome = "finished"
    code: str = ""  # set for the mesh's own errors
    faulty: bool = False  # it counts against the instance
    final: bool = False  # never to be retried
    retry_after: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    replayed: tuple[str, str] | None = None  # the first call's message id and instance
    stream: Any = None  # True on the wire when `Data` follows; `ClientEnd` puts the stream here
    headers: list[tuple[bytes, bytes]] | None = None  # for a proxied request
    conversation: str = ""  # the adapter's state, which the next call of the conversation brings back
    input_required: bool = False

    @classmethod
    def of(cls, error: ReachError, *, faulty: bool = False) -> Reply:
        body = msgspec.json.encode(error.to_problem())
        return cls(
            error.status, PROBLEM_JSON, body, error.outcome, error.code, faulty, error.outcome == "finished"
        )

    def replaced_by(self, error: ReachError) -> Reply:
        """The tokens were spent all the same."""
        failure = Reply.of(error)
        failure.input_tokens, failure.output_tokens = self.input_tokens, self.output_tokens
        return failure

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def error(self) -> ReachError:
        return ReachError.from_problem(msgspec.json.decode(self.body))


class Data(Message, tag=21):
    """Whole events of a stream. A second `Reply` ends it."""

    events: bytes


class Welcome(Message, tag=22):
    link_id: str


class Loads(Message, tag=23):
    """The load that each agent last reported, by instance key."""

    loads: dict[str, float]


class Pong(Message, tag=24):
    pass


class GoAway(Message, tag=25):
    """Send nothing new on this link, and close it once its calls have ended."""


class Delegating(Message, tag=26):
    """Whether the agent is waiting on another, in which case a timeout is not its fault."""

    waiting: bool


ToServer = Call | QueryStatus | Cancel | Credit | Ack | Ping | Charge | Settle | AccountQuery | Fetch
ToClient = Reply | Data | Welcome | Loads | Pong | GoAway | Delegating

# Takes the id of the call that the message is about (0 for none), the message, and its rough size.
Send = Callable[[int, Any, int], None]

# The flow-control window: how many bytes of a stream may be sent and not yet read.
STREAM_WINDOW = 256 * 1024
