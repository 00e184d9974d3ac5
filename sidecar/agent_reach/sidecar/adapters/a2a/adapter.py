"""Delivers a call as an A2A message."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable

import msgspec
from msgspec import Raw

from agent_reach.errors import (
    AgentError,
    InvalidPayload,
    InvalidRequest,
    InvalidResponse,
    ReachError,
    Unavailable,
)
from agent_reach.http.events import USAGE_EVENT, Event
from agent_reach.http.message import EVENT_STREAM, JSON, Stream
from agent_reach.model.agent import AgentCapability
from agent_reach.model.limits import MAX_BODY, body_too_large
from agent_reach.sidecar.adapters.a2a.card import Interface
from agent_reach.sidecar.adapters.a2a.client import A2aClient, ErrorReply
from agent_reach.sidecar.adapters.a2a.progress import TaskProgress
from agent_reach.sidecar.adapters.a2a.task_follower import TaskFollower
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.payload.usage import usage_in_json
from agent_reach.sidecar.protocols.a2a import legacy, numbers, parts, redaction, wire
from agent_reach.sidecar.protocols.a2a.wire import (
    Conversation,
    Message,
    Native,
    Part,
    SendParams,
    TaskParams,
    Update,
)

_TASK_FAILED = 422
_read_native = msgspec.json.Decoder(Native).decode


class A2aAdapter(A2aClient):
    discovers = True

    async def discover(self) -> list[AgentCapability]:
        card = await self.read_card()
        try:
            return card.as_capabilities()
        except ValueError as error:
            raise InvalidRequest(
                f"A skill of `{self.agent.name}` cannot be a capability: {error}. Declare `capabilities`."
            ) from None

    async def deliver(self, inbound: InboundCall) -> Reply:
        call, interface = inbound.call, await self.interface()
        native = _read_native(call.native) if call.native else Native(wire.SEND)
        conversation = await self._conversation(interface, call.conversation)
        params = native.about or _message_params(inbound, native, conversation, interface)
        # An A2A caller that holds a task's id polls the task itself.
        immediate = native.method in (wire.GET, wire.CANCEL) or _returns_immediately(native)
        method = native.method if native.about or immediate else _send_method(inbound, interface, params)
        streams = call.wants_stream and method in (wire.STREAM, wire.SUBSCRIBE)
        follower = TaskFollower(self, interface, method, TaskProgress(conversation, keeps_parts=not streams))
        cancels = not (immediate or native.about)

        def stop() -> None:
            if not follower.is_clean:
                self.in_background(follower.stop(cancel=cancels))

        with contextlib.ExitStack() as cleanup:
            cleanup.callback(stop)
            try:
                sending = self.send_call(inbound, interface, method, params, native.extensions)
                names_task_early = cancels and (method == wire.STREAM or not inbound.capability.unsafe)
                first = await follower.first(sending, shielded=names_task_early)
                if streams and (call.native or not follower.progress.failed):
                    head = Reply(200, EVENT_STREAM, conversation=follower.progress.conversation())
                    head.stream = _EventStream(inbound, follower, first, head, stop)
                    cleanup.pop_all()
                    return head
                while not (immediate or follower.progress.settled):
                    await follower.next()
                    if follower.streamed > 4 * MAX_BODY:  # allows for the events' framing
                        raise InvalidResponse(body_too_large().detail, outcome="unknown")
            except ErrorReply as error:
                return error.reply
        return _reply(inbound, follower.progress, is_work=not native.about)

    async def aclose(self) -> None:
        await asyncio.gather(*self.background_tasks, return_exceptions=True)
        await super().aclose()

    async def _conversation(self, interface: Interface, state: str) -> Conversation:
        try:
            conversation = msgspec.json.decode(state or "[]", type=Conversation)
        except ValueError:
            raise InvalidRequest(
                "`conversation` is not this agent's. Leave it out to start afresh."
            ) from None
        if conversation.unsure and conversation.task_id:
            try:
                task = (
                    await self.task_request(interface, wire.GET, TaskParams(conversation.task_id, 0))
                ).task
            except ErrorReply:
                task = None
            except ReachError as error:
                raise Unavailable(error.detail) from None
            if not (task and task.status.state in wire.INTERRUPTED):
                conversation.task_id = None
        return conversation


def _returns_immediately(native: Native) -> bool:
    configuration = native.send and native.send.configuration
    return bool(configuration and configuration.return_immediately and native.method == wire.SEND)


def _message_params(
    inbound: InboundCall, native: Native, conversation: Conversation, interface: Interface
) -> SendParams:
    call, params = inbound.call, native.send
    if params:
        params.message.parts = parts.put_payload(call.body, params.message.parts, native.slot)
    else:
        message = Message(
            call.idempotency_key or call.message_id,
            "ROLE_USER",
            [parts.part_of(call.body, call.content_type)],
            metadata=Raw(wire.encode({"capability": call.capability})),
        )
        # Only an A2A caller is shown the history, which would bring the whole payload back.
        params = SendParams(message, wire.Configuration(history_length=0))
    params.message.context_id, params.message.task_id = conversation.context_id, conversation.task_id
    if interface.version == "1.0" and any(numbers.rounds(part.data) for part in params.message.parts):
        raise InvalidPayload(
            f"`{inbound.capability.agent.name}` speaks A2A 1.0, which would round an integer past 2^53. "
            "Send it as a string."
        )
    return params


def _send_method(inbound: InboundCall, interface: Interface, params: SendParams | TaskParams) -> str:
    """Picks the method. A blocking send is cheapest, but cancelling needs the task's id early."""
    assert isinstance(params, SendParams)
    needs_id = not (inbound.capability.unsafe or params.message.task_id)
    if interface.streams and (inbound.call.wants_stream or needs_id):
        return wire.STREAM
    if needs_id:
        params.configuration = params.configuration or wire.Configuration()
        params.configuration.return_immediately = True
    return wire.SEND


def _reply(inbound: InboundCall, progress: TaskProgress, *, is_work: bool) -> Reply:
    reply = Reply(_TASK_FAILED if progress.failed and is_work else 200, input_required=progress.interrupted)
    update = _redacted(inbound, progress.as_update())
    if inbound.call.native:
        reply.content_type, reply.body = wire.A2A_JSON, wire.encode(update)
    elif progress.failed:
        reply.content_type, reply.body = JSON, _failure(progress)
    else:
        reply.content_type, reply.body = parts.result_of(progress.result())
        reply.conversation = progress.conversation()
    if len(reply.body) > MAX_BODY:
        raise InvalidResponse(body_too_large().detail)
    if is_work and (tokens := _usage([part for group in progress.result() for part in group])):
        reply.input_tokens, reply.output_tokens = tokens
    return reply


def _failure(progress: TaskProgress) -> bytes:
    content_type, body = parts.result_of(progress.result())
    message = Raw(body) if content_type == JSON else body.decode()
    return wire.encode({"state": legacy.written(progress.status)["state"], "message": message})


def _redacted(inbound: InboundCall, update: Update) -> Update:
    if paths := inbound.capability.result_redactions:
        try:
            redaction.redact_update(update, paths)
        except ReachError as error:
            raise error.once_started() from None
    return update


def _usage(found: list[Part]) -> tuple[int, int] | None:
    return next(filter(None, (usage_in_json(bytes(part.data)) for part in reversed(found))), None)


class _EventStream(Stream):
    """Streams each update to an A2A caller, and each part of the result to any other."""

    def __init__(
        self,
        inbound: InboundCall,
        follower: TaskFollower,
        first: tuple[Update, list[Part]],
        head: Reply,
        stop: Callable[[], None],
    ) -> None:
        self._visit, self._follower, self._head, self._stop = inbound, follower, head, stop
        self._first: tuple[Update, list[Part]] | None = first
        self._failed = False

    async def __anext__(self) -> bytes:
        if self._failed or not (self._first or await self._follower.has_more()):
            raise StopAsyncIteration
        first, self._first, progress = self._first, None, self._follower.progress
        try:
            update, new_parts = first or await self._follower.next()
        except ErrorReply as error:
            self._failed = True
            return self._error(error.reply.status, error.reply.body).encode()
        _redacted(self._visit, update)
        self._head.conversation, self._head.input_required = progress.conversation(), progress.interrupted
        final_parts = progress.final_parts if progress.settled else []
        if self._visit.call.native:
            events = [Event(wire.encode(update))]
            if tokens := _usage(new_parts + final_parts):
                usage = {"input_tokens": tokens[0], "output_tokens": tokens[1]}
                events.append(Event(wire.encode({"usage": usage}), USAGE_EVENT))
        else:
            events = [Event(parts.value_of(part)) for part in new_parts]
            if progress.replaced and events:
                events[0] = events[0]._replace(name=b"replace")
            if progress.failed:
                events.append(self._error(_TASK_FAILED, _failure(progress)))
            else:
                name = b"input-required" if progress.interrupted else b""
                events += [Event(parts.value_of(part), name) for part in final_parts]
        return b"".join(event.encode() for event in events)

    async def aclose(self) -> None:
        self._stop()

    def _error(self, status: int, message: bytes) -> Event:
        detail = f"`{self._visit.capability.agent.name}` failed during its stream; `reply` has what it said."
        return Event.from_error(AgentError(detail, status=status, outcome="finished", reply=Raw(message)))
