"""A2A's objects as 1.0 has them. Each also reads its 0.3 form.

Data and metadata stay raw JSON, so no number in them is ever parsed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw

from agent_reach.sidecar.protocols.jsonrpc import ABSENT

Version = Literal["1.0", "0.3"]

# Marks a reply, between sidecars, whose body or events are `Update`s.
A2A_JSON = b"application/a2a+json"
CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")

SEND, STREAM, SUBSCRIBE = "SendMessage", "SendStreamingMessage", "SubscribeToTask"
GET, CANCEL = "GetTask", "CancelTask"

WORKING, COMPLETED = "TASK_STATE_WORKING", "TASK_STATE_COMPLETED"
FAILED, CANCELED = "TASK_STATE_FAILED", "TASK_STATE_CANCELED"
UNSPECIFIED = "TASK_STATE_UNSPECIFIED"
UNSUCCESSFUL = {FAILED, CANCELED, "TASK_STATE_REJECTED"}
INTERRUPTED = {"TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED"}
SETTLED = {COMPLETED, *UNSUCCESSFUL, *INTERRUPTED}

MAX_PARTS = 10_000


class Wire(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    pass


class _File(Wire):
    bytes: str | None = None
    uri: str | None = None
    name: str | None = None
    mime_type: str | None = None


class Part(Wire):
    text: str | None = None
    data: Raw = ABSENT
    raw: str | None = None  # base64
    url: str | None = None
    filename: str | None = None
    media_type: str | None = None
    metadata: Raw = ABSENT
    file: _File | None = None  # 0.3

    def __post_init__(self) -> None:
        if file := self.file:
            self.raw, self.url = file.bytes, file.uri
            self.filename, self.media_type, self.file = file.name, file.mime_type, None
        if (self.text is not None) + bool(self.data) + (self.raw is not None) + (self.url is not None) != 1:
            raise ValueError("A part holds exactly one of text, data and a file")


class Message(Wire):
    message_id: Annotated[str, Meta(min_length=1)]
    role: Literal["ROLE_USER", "ROLE_AGENT", "user", "agent"]
    parts: Annotated[list[Part], Meta(max_length=MAX_PARTS)] = []
    context_id: str | None = None
    task_id: str | None = None
    metadata: Raw = ABSENT
    extensions: list[str] | None = None
    reference_task_ids: Annotated[list[str], Meta(max_length=MAX_PARTS)] | None = None

    def __post_init__(self) -> None:
        self.role = "ROLE_USER" if self.role in ("user", "ROLE_USER") else "ROLE_AGENT"


class Artifact(Wire):
    artifact_id: str
    parts: list[Part] = []
    name: str | None = None
    description: str | None = None
    metadata: Raw = ABSENT
    extensions: list[str] | None = None


class Status(Wire):
    state: str
    message: Message | None = None
    timestamp: str | None = None

    def __post_init__(self) -> None:
        if self.state == "unknown":
            self.state = UNSPECIFIED
        elif self.state.islower():
            self.state = "TASK_STATE_" + self.state.upper().replace("-", "_")


class Task(Wire):
    id: str
    status: Status
    context_id: str | None = None
    artifacts: list[Artifact] | None = None
    history: list[Message] | None = None
    metadata: Raw = ABSENT


class StatusUpdate(Wire):
    task_id: str
    status: Status
    context_id: str | None = None
    metadata: Raw = ABSENT


class ArtifactUpdate(Wire):
    task_id: str
    artifact: Artifact
    context_id: str | None = None
    append: bool | None = None
    last_chunk: bool | None = None
    metadata: Raw = ABSENT


class Update(Wire):
    """Any result or event. One field is set."""

    task: Task | None = None
    message: Message | None = None
    status_update: StatusUpdate | None = None
    artifact_update: ArtifactUpdate | None = None

    def __post_init__(self) -> None:
        if not (self.task or self.message or self.status_update or self.artifact_update):
            raise ValueError("A result is a task, a message or an update")

    def holders(self) -> Iterator[Message | Artifact]:
        """The messages and artifacts in it."""
        if self.message:
            yield self.message
        if (changed := self.task or self.status_update) and changed.status.message:
            yield changed.status.message
        if self.task:
            yield from self.task.history or ()
            yield from self.task.artifacts or ()
        if self.artifact_update:
            yield self.artifact_update.artifact


class Configuration(Wire):
    accepted_output_modes: list[str] | None = None
    history_length: Annotated[int, Meta(ge=0)] | None = None
    return_immediately: bool = False
    task_push_notification_config: object = None
    blocking: bool | None = None  # 0.3
    push_notification_config: object = None  # 0.3

    def __post_init__(self) -> None:
        if self.blocking is not None:
            self.return_immediately, self.blocking = not self.blocking, None


class SendParams(Wire):
    message: Message
    configuration: Configuration | None = None
    metadata: Raw = ABSENT
    tenant: str | None = None


class TaskParams(Wire):
    id: Annotated[str, Meta(min_length=1)]
    history_length: Annotated[int, Meta(ge=0)] | None = None
    tenant: str | None = None
    # The protobuf spelling, which A2A's own tools send.
    proto_history_length: Annotated[int, Meta(ge=0)] | None = msgspec.field(
        default=None, name="history_length"
    )

    def __post_init__(self) -> None:
        if self.proto_history_length is not None:
            self.history_length, self.proto_history_length = self.proto_history_length, None


class Native(Wire):
    """An A2A caller's request on its way to an A2A agent, less what the call's payload holds."""

    method: str
    send: SendParams | None = None
    slot: int | None = None  # the part whose content is the payload; with none, the payload has all the parts
    about: TaskParams | None = None
    extensions: str = ""  # the A2A-Extensions header


class Conversation(msgspec.Struct, array_like=True):
    """What `Call.conversation` holds: the agent's own ids."""

    context_id: str | None = None
    task_id: str | None = None
    unsure: bool = False  # it was issued when a stream began, so the task may have ended since

    def encode(self) -> str:
        return encode(self).decode()


encode = msgspec.json.Encoder().encode
read_update = msgspec.json.Decoder(Update).decode
