"""An A2A caller and an A2A agent: all passes as it was sent, but for the ids of tasks and contexts."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from agent_reach.errors import AgentError, KeyReused, NotFound
from agent_reach.http.message import JSON, Response
from agent_reach.model.call import ReachRequest
from agent_reach.model.limits import MAX_BODY, body_too_large
from agent_reach.sidecar.base.ids import digest
from agent_reach.sidecar.frontends.a2a.ids import IdSigner, Place
from agent_reach.sidecar.frontends.a2a.request import A2aRequest, no_such_task
from agent_reach.sidecar.outbound.result import Result
from agent_reach.sidecar.protocols.a2a import parts, rpc, wire
from agent_reach.sidecar.protocols.a2a.wire import (
    Conversation,
    Message,
    Native,
    SendParams,
    TaskParams,
    Update,
)


async def send(asking: A2aRequest, method: str, params: SendParams) -> Response:
    message = params.message
    task = asking.task(message.task_id) if message.task_id else None
    referenced = [asking.task(sealed) for sealed in message.reference_task_ids or ()]
    home = task or next(iter(referenced), None)
    context = _context(asking, message.context_id, home) if message.context_id else None
    instances = {place.instance for place in (task, context, *referenced) if place}
    if len(instances) > 1:
        raise rpc.Refusal(rpc.INVALID_PARAMS, "The message's tasks and context are at different instances.")
    request = asking.request(params, next(iter(instances), ""), task.capability if task else "")
    conversation = ""
    if task or context:
        conversation = Conversation(context.id if context else None, task.id if task else None).encode()
    message.reference_task_ids = [place.id for place in referenced] or None
    payload, message.parts, slot = parts.take_payload(message.parts)
    return await _relay(asking, request, Native(method, params, slot), payload, conversation)


async def about_task(asking: A2aRequest, method: str, params: TaskParams) -> Response:
    task = asking.task(params.id)
    params.id = task.id
    request = asking.request(None, task.instance, task.capability)
    try:
        return await _relay(asking, request, Native(method, about=params), b"")
    except NotFound:
        raise no_such_task() from None  # it left with its instance


def _context(asking: A2aRequest, given: str, home: Place | None) -> Place:
    """One that the caller made up is kept apart from other namespaces', and hashed to an instance."""
    place = asking.seals.open(given)
    if place is None or place.capability:
        own = digest(asking.caller.namespace, given)
        replicas = (instance.agent.agent_id for instance in asking.offered[0].instances)
        place = Place(own, home.instance if home else max(replicas, key=lambda name: digest(own, name)))
        asking.seals.keep(place, given)
    return place


async def _relay(
    asking: A2aRequest, request: ReachRequest, native: Native, payload: bytes, conversation: str = ""
) -> Response:
    headers = asking.headers
    native.extensions = (headers.get(b"a2a-extensions") or headers.get(b"x-a2a-extensions", b"")).decode(
        "latin-1"
    )
    options = replace(asking.options, untouched=True, native=wire.encode(native), conversation=conversation)
    if len(options.native) + len(payload) > MAX_BODY:
        raise body_too_large()
    result = await asking.mesh.outbound.call(asking.caller, options, request, JSON, payload)
    reply, instance, capability = result.reply, result.instance, result.delivery.call.capability

    def shown(text: bytes) -> Update:
        return _sealed(wire.read_update(text), asking.seals, instance, capability)

    if reply.stream:
        return asking.stream(reply.stream, lambda event: shown(event.data))
    if reply.content_type != wire.A2A_JSON:
        raise _refusal(result)
    update = shown(reply.body)
    return asking.answer(update.task if native.method in (wire.GET, wire.CANCEL) else update)


def _refusal(result: Result) -> Exception:
    """The agent's JSON-RPC error keeps its code and its words."""
    try:
        result.value()
    except AgentError as error:
        error.trace_id = result.delivery.call.trace_id
        try:
            said = msgspec.json.decode(result.reply.body, type=rpc.ErrorObject)
        except ValueError:
            return error
        return rpc.Refusal(said.code, said.message, error)
    return KeyReused("This Idempotency-Key was first used through another protocol. Use a new key.")


def _sealed(update: Update, seals: IdSigner, instance: str, capability: str) -> Update:
    def task_id(own: str) -> str:
        return seals.seal(Place(own, instance, capability))

    def context_id(own: str | None) -> str | None:
        return own and seals.seal(Place(own, instance))

    if task := update.task:
        task.id, task.context_id = task_id(task.id), context_id(task.context_id)
    if event := update.status_update or update.artifact_update:
        event.task_id, event.context_id = task_id(event.task_id), context_id(event.context_id)
    for message in update.holders():
        if isinstance(message, Message):
            message.task_id = message.task_id and task_id(message.task_id)
            message.context_id = context_id(message.context_id)
            message.reference_task_ids = [task_id(own) for own in message.reference_task_ids or ()] or None
    return update
