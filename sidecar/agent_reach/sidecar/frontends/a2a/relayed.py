"""Relays an A2A request to an A2A agent. Only the ids of tasks and contexts are changed."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from agent_reach.errors import AgentError, KeyReused, NotFound
from agent_reach.http.message import JSON, Response
from agent_reach.model.call import ReachRequest
from agent_reach.model.limits import MAX_BODY, body_too_large
from agent_reach.sidecar.base.ids import digest
from agent_reach.sidecar.frontends.a2a.ids import IdCipher, Ref
from agent_reach.sidecar.frontends.a2a.request import A2aRequest, no_such_task
from agent_reach.sidecar.outbound.result import Result
from agent_reach.sidecar.protocols import jsonrpc
from agent_reach.sidecar.protocols.a2a import parts, rpc, wire
from agent_reach.sidecar.protocols.a2a.wire import (
    Conversation,
    Message,
    Native,
    SendParams,
    TaskParams,
    Update,
)


async def send(incoming: A2aRequest, method: str, params: SendParams) -> Response:
    message = params.message
    task = incoming.task(message.task_id) if message.task_id else None
    referenced = [incoming.task(public_id) for public_id in message.reference_task_ids or ()]
    first_task = task or next(iter(referenced), None)
    context = _context(incoming, message.context_id, first_task) if message.context_id else None
    instances = {ref.instance for ref in (task, context, *referenced) if ref}
    if len(instances) > 1:
        raise rpc.Refusal(
            jsonrpc.INVALID_PARAMS, "The message's tasks and context are at different instances."
        )
    request = incoming.request(params, next(iter(instances), ""), task.capability if task else "")
    conversation = ""
    if task or context:
        conversation = Conversation(context.id if context else None, task.id if task else None).encode()
    message.reference_task_ids = [ref.id for ref in referenced] or None
    payload, message.parts, slot = parts.take_payload(message.parts)
    return await _relay(incoming, request, Native(method, params, slot), payload, conversation)


async def about_task(incoming: A2aRequest, method: str, params: TaskParams) -> Response:
    task = incoming.task(params.id)
    params.id = task.id
    request = incoming.request(None, task.instance, task.capability)
    try:
        return await _relay(incoming, request, Native(method, about=params), b"")
    except NotFound:
        raise no_such_task() from None  # its instance has left the mesh


def _context(incoming: A2aRequest, given: str, task: Ref | None) -> Ref:
    """An id that the caller made up is kept apart from other namespaces', and hashed to an instance."""
    ref = incoming.ids.decrypt(given)
    if ref is None or ref.capability:
        own = digest(incoming.caller.namespace, given)
        replicas = (instance.agent.agent_id for instance in incoming.targets[0].instances)
        ref = Ref(own, task.instance if task else max(replicas, key=lambda name: digest(own, name)))
        incoming.ids.keep(ref, given)
    return ref


async def _relay(
    incoming: A2aRequest, request: ReachRequest, native: Native, payload: bytes, conversation: str = ""
) -> Response:
    headers = incoming.headers
    extensions = headers.get(b"a2a-extensions") or headers.get(b"x-a2a-extensions", b"")
    native.extensions = extensions.decode("latin-1")
    options = replace(incoming.options, untouched=True, native=wire.encode(native), conversation=conversation)
    if len(options.native) + len(payload) > MAX_BODY:
        raise body_too_large()
    result = await incoming.mesh.outbound.call(incoming.caller, options, request, JSON, payload)
    reply, instance, capability = result.reply, result.instance, result.delivery.call.capability

    def public(text: bytes) -> Update:
        return _with_public_ids(wire.read_update(text), incoming.ids, instance, capability)

    if reply.stream:
        return incoming.stream(reply.stream, lambda event: public(event.data))
    if reply.content_type != wire.A2A_JSON:
        raise _refusal(result)
    update = public(reply.body)
    return incoming.answer(update.task if native.method in (wire.GET, wire.CANCEL) else update)


def _refusal(result: Result) -> Exception:
    """The agent's JSON-RPC error keeps its code and its words."""
    try:
        result.value()
    except AgentError as error:
        error.trace_id = result.delivery.call.trace_id
        try:
            said = msgspec.json.decode(result.reply.body, type=jsonrpc.ErrorObject)
        except ValueError:
            return error
        return rpc.Refusal(said.code, said.message, error)
    return KeyReused("This Idempotency-Key was first used through another protocol. Use a new key.")


def _with_public_ids(update: Update, ids: IdCipher, instance: str, capability: str) -> Update:
    def task_id(own: str) -> str:
        return ids.encrypt(Ref(own, instance, capability))

    def context_id(own: str | None) -> str | None:
        return own and ids.encrypt(Ref(own, instance))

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
