"""Where A2A 0.3 differs from 1.0: its method names, its `kind` tags, and how it spells parts and states."""

from __future__ import annotations

from typing import Any

import msgspec

from agent_reach.sidecar.protocols.a2a import wire
from agent_reach.sidecar.protocols.a2a.wire import Message, Part, SendParams, Status, Update, Wire
from agent_reach.sidecar.protocols.jsonrpc import ABSENT

METHODS = {
    wire.SEND: "message/send",
    wire.STREAM: "message/stream",
    wire.GET: "tasks/get",
    wire.CANCEL: "tasks/cancel",
    wire.SUBSCRIBE: "tasks/resubscribe",
}
_KINDS: dict[type, str] = {
    wire.Task: "task",
    wire.Message: "message",
    wire.StatusUpdate: "status-update",
    wire.ArtifactUpdate: "artifact-update",
}
_READERS: dict[str, tuple[str, msgspec.json.Decoder[Any]]] = {
    kind: (kind.replace("-", "_"), msgspec.json.Decoder(cls)) for cls, kind in _KINDS.items()
}


class _Tagged(msgspec.Struct):
    kind: str


def read_update(result: msgspec.Raw) -> Update:
    kind = msgspec.json.decode(result, type=_Tagged).kind
    if kind not in _READERS:
        raise ValueError("its `kind` is not one of A2A's")
    field, reader = _READERS[kind]
    return Update(**{field: reader.decode(result)})


def written(value: Any) -> Any:
    """A 1.0 object in its 0.3 form, ready to encode."""
    if isinstance(value, list):
        return [written(item) for item in value]
    if isinstance(value, Update):
        return written(value.task or value.message or value.status_update or value.artifact_update)
    if isinstance(value, Part):
        return _part(value)
    if not isinstance(value, Wire):
        return value
    names = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
    fields = _present({name: written(member) for name, member in names})
    if type(value) in _KINDS:
        fields["kind"] = _KINDS[type(value)]
    match value:
        case Message(role=role):
            fields["role"] = role.removeprefix("ROLE_").lower()
        case Status(state=wire.UNSPECIFIED):
            fields["state"] = "unknown"
        case Status(state=state):
            fields["state"] = state.removeprefix("TASK_STATE_").lower().replace("_", "-")
        case wire.StatusUpdate(status=status):
            fields["final"] = status.state in wire.SETTLED
        case SendParams():
            configuration = fields.setdefault("configuration", {})
            configuration["blocking"] = not configuration.pop("returnImmediately", False)
    return fields


def _part(part: Part) -> dict[str, Any]:
    fields: dict[str, Any]
    if part.text is not None:
        fields = {"kind": "text", "text": part.text}
    elif part.data:
        # 0.3 allows only an object.
        fields = {"kind": "data", "data": part.data if bytes(part.data)[:1] == b"{" else {"value": part.data}}
    else:
        file = {"bytes": part.raw, "uri": part.url, "name": part.filename, "mimeType": part.media_type}
        fields = {"kind": "file", "file": _present(file)}
    return _present(fields | {"metadata": part.metadata})


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None and value is not ABSENT}
