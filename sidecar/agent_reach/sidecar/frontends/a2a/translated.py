"""Translates A2A for any other kind of agent: a message is a call, and a task is one of the mesh's own."""

from __future__ import annotations

import itertools

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from agent_reach.errors import NotFound
from agent_reach.http.events import Event
from agent_reach.http.message import JSON, Response, Stream
from agent_reach.sidecar.base.ids import new_id
from agent_reach.sidecar.frontends.a2a.ids import Ref
from agent_reach.sidecar.frontends.a2a.request import A2aRequest, no_such_task
from agent_reach.sidecar.protocols.a2a import numbers, parts, rpc, wire
from agent_reach.sidecar.protocols.a2a.wire import (
    Artifact,
    Message,
    Part,
    SendParams,
    Status,
    Task,
    TaskParams,
    Update,
)
from agent_reach.sidecar.protocols.jsonrpc import ABSENT

_STATES = {"running": wire.WORKING, "succeeded": wire.COMPLETED, "failed": wire.FAILED}
_RESULT = "result"


class _Result(msgspec.Struct):
    result: Raw


class _MeshTask(msgspec.Struct):
    id: str
    status: str
    reply: _Result | None = None
    error: Raw = ABSENT


async def send(incoming: A2aRequest, method: str, params: SendParams) -> Response:
    mesh, caller, options, message = incoming.mesh, incoming.caller, incoming.options, params.message
    if message.task_id:
        incoming.task(message.task_id)
        raise rpc.Refusal(rpc.UNSUPPORTED, "This agent's tasks take no more messages. Leave out `taskId`.")
    request, context_id = incoming.request(params), message.context_id or new_id()
    payload, _, slot = parts.take_payload(message.parts)
    payload = numbers.with_integers(payload)
    if any(part.text is None for part in message.parts):
        request = replace(request, payload=Raw(payload))
        options = replace(options, has_attachments=slot is None)
    if method == wire.SEND and params.configuration and params.configuration.return_immediately:
        started = await mesh.tasks.start(caller, options, request, payload)
        return incoming.answer(Update(_task(incoming, started, context_id)))

    result = await mesh.outbound.call(caller, options, request, JSON, payload)
    if result.reply.stream:
        return _as_task(incoming, result.reply.stream, context_id)
    reply = result.as_reply()
    part = _part(incoming, wire.encode(reply.result))
    return incoming.answer(Update(message=Message(reply.message_id, "ROLE_AGENT", [part], context_id)))


async def about_task(incoming: A2aRequest, method: str, params: TaskParams) -> Response:
    tasks, caller = incoming.mesh.tasks, incoming.caller.namespace
    task_id, _, context_id = incoming.task(params.id).id.partition("/")
    if method == wire.SUBSCRIBE:
        raise rpc.Refusal(rpc.UNSUPPORTED, "This agent's tasks cannot be subscribed to. Use GetTask.")
    if task_id.startswith("stream-"):
        code = rpc.NOT_CANCELABLE if method == wire.CANCEL else rpc.TASK_NOT_FOUND
        raise rpc.Refusal(code, "This task exists only in its stream. Close the stream to cancel it.")
    try:
        task = _task(incoming, await tasks.get(task_id, caller), context_id)
        if method == wire.CANCEL:
            if task.status.state != wire.WORKING:
                raise rpc.Refusal(rpc.NOT_CANCELABLE, "The task has already ended.")
            task = _task(incoming, await tasks.cancel(task_id, caller), context_id)
    except NotFound:
        raise no_such_task() from None
    return incoming.answer(task)


def _task(incoming: A2aRequest, stored: bytes, context_id: str) -> Task:
    found = msgspec.json.decode(stored, type=_MeshTask)
    status = Status(_STATES.get(found.status, wire.CANCELED))
    task = Task(incoming.ids.encrypt(Ref(f"{found.id}/{context_id}")), status, context_id)
    if found.reply:
        task.artifacts = [Artifact(_RESULT, [_part(incoming, bytes(found.reply.result))])]
    if found.error:
        status.message = Message(found.id, "ROLE_AGENT", [Part(data=found.error)], context_id, task.id)
    return task


def _as_task(incoming: A2aRequest, events: Stream, context_id: str) -> Response:
    task_id, counter = incoming.ids.encrypt(Ref(f"stream-{new_id()}")), itertools.count()

    def update_of(event: Event) -> Update:
        value = event.value()
        part = Part(text=value) if isinstance(value, str) else _part(incoming, event.data)
        artifact = Artifact(_RESULT, [part])
        return Update(artifact_update=wire.ArtifactUpdate(task_id, artifact, context_id, next(counter) > 0))

    working = Update(Task(task_id, Status(wire.WORKING), context_id))
    completed = Update(status_update=wire.StatusUpdate(task_id, Status(wire.COMPLETED), context_id))
    return incoming.stream(events, update_of, working, completed)


def _part(incoming: A2aRequest, value: bytes) -> Part:
    if value.startswith(b'"'):
        return Part(text=msgspec.json.decode(value))
    if incoming.responder.version == "1.0" and numbers.rounds(value):
        return Part(text=value.decode(), media_type=JSON.decode())
    return Part(data=Raw(value))
