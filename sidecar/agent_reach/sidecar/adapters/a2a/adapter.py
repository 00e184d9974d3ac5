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
from agent_reach.http.message import EVENT_STREAM, JSON
from agent_reach.model.agent import Agent, AgentCapability
from agent_reach.model.limits import MAX_BODY, body_too_large
from agent_reach.sidecar.adapters.a2a.card import Interface
from agent_reach.sidecar.adapters.a2a.client import Declined, Peer
from agent_reach.sidecar.adapters.a2a.progress import Progress
from agent_reach.sidecar.adapters.a2a.task_follower import Run
from agent_reach.sidecar.base.config import Config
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


class A2aAdapter(Peer):
    discovers = True

    def __init__(self, agent: Agent, config: Config) -> None:
        super().__init__(agent, config)
        self._stopping: set[asyncio.Task[None]] = set()

    async def discover(self) -> list[AgentCapability]:
        card = await self.read_card()
        try:
            return card.offered()
        except ValueError as error:
            raise InvalidRequest(
                f"A skill of `{self.agent.name}` cannot be a capability: {error}. Declare `capabilities`."
            ) from None

    async def deliver(self, inbound: InboundCall) -> Reply:
        call, via = inbound.call, await self.interface()
        native = _read_native(call.native) if call.native else Native(wire.SEND)
        begun = await self._conversation(via, call.conversation)
        params = native.about or _message_params(inbound, native, begun, via)
        # An A2A caller that holds a task's id does its own following.
        at_once = native.method in (wire.GET, wire.CANCEL) or _returns_at_once(native)
        method = native.method if native.about or at_once else _way_to_send(inbound, via, params)
        streams = call.wants_stream and method in (wire.STREAM, wire.SUBSCRIBE)
        run = Run(self, via, method, Progress(begun, keeps_parts=not streams))
        cancels = not (at_once or native.about)

        def stop() -> None:
            if not run.leaves_nothing:
                self._stopping.add(stopping := asyncio.create_task(run.stop(cancel=cancels)))
                stopping.add_done_callback(self._stopping.discard)

        with contextlib.ExitStack() as leaving:
            leaving.callback(stop)
            try:
                sending = self.begin(inbound, via, method, params, native.extensions)
                names_task_early = cancels and (method == wire.STREAM or not inbound.capability.unsafe)
                first = await run.first(sending, shielded=names_task_early)
                if streams and (call.native or not run.progress.failed):
                    head = Reply(200, EVENT_STREAM, conversation=run.progress.conversation())
                    head.stream = _Events(inbound, run, first, head, stop)
                    leaving.pop_all()
                    return head
                while not (at_once or run.progress.settled):
                    await run.next()
                    if run.streamed > 4 * MAX_BODY:  # events weigh more than what they carry
                        raise InvalidResponse(body_too_large().detail, outcome="unknown")
            except Declined as declined:
                return declined.reply
        return _reply(inbound, run.progress, is_work=not native.about)

    async def aclose(self) -> None:
        await asyncio.gather(*self._stopping, return_exceptions=True)
        await super().aclose()

    async def _conversation(self, via: Interface, state: str) -> Conversation:
        try:
            begun = msgspec.json.decode(state or "[]", type=Conversation)
        except ValueError:
            raise InvalidRequest(
                "`conversation` is not this agent's. Leave it out to start afresh."
            ) from None
        if begun.unsure and begun.task_id:
            try:
                task = (await self.about_task(via, wire.GET, TaskParams(begun.task_id, 0))).task
            except Declined:
                task = None
            except ReachError as error:
                raise Unavailable(error.detail) from None
            if not (task and task.status.state in wire.INTERRUPTED):
                begun.task_id = None
        return begun


def _returns_at_once(native: Native) -> bool:
    asked = native.send and native.send.configuration
    return bool(asked and asked.return_immediately and native.method == wire.SEND)


def _message_params(inbound: InboundCall, native: Native, begun: Conversation, via: Interface) -> SendParams:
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
    params.message.context_id, params.message.task_id = begun.context_id, begun.task_id
    if via.version == "1.0" and any(numbers.rounds(part.data) for part in params.message.parts):
        raise InvalidPayload(
            f"`{inbound.capability.agent.name}` speaks A2A 1.0, which would round an integer past 2^53. "
            "Send it as a string."
        )
    return params


def _way_to_send(inbound: InboundCall, via: Interface, params: SendParams | TaskParams) -> str:
    """Waiting for the answer is cheapest, but work can be cancelled only once its task has been named."""
    assert isinstance(params, SendParams)
    needs_id = not (inbound.capability.unsafe or params.message.task_id)
    if via.streams and (inbound.call.wants_stream or needs_id):
        return wire.STREAM
    if needs_id:
        params.configuration = params.configuration or wire.Configuration()
        params.configuration.return_immediately = True
    return wire.SEND


def _reply(inbound: InboundCall, progress: Progress, *, is_work: bool) -> Reply:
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
    if is_work and (spent := _usage([part for group in progress.result() for part in group])):
        reply.input_tokens, reply.output_tokens = spent
    return reply


def _failure(progress: Progress) -> bytes:
    content_type, words = parts.result_of(progress.result())
    said = Raw(words) if content_type == JSON else words.decode()
    return wire.encode({"state": legacy.written(progress.status)["state"], "message": said})


def _redacted(inbound: InboundCall, update: Update) -> Update:
    if paths := inbound.capability.result_redactions:
        try:
            redaction.redact_update(update, paths)
        except ReachError as error:
            raise error.once_started() from None
    return update


def _usage(found: list[Part]) -> tuple[int, int] | None:
    return next(filter(None, (usage_in_json(bytes(part.data)) for part in reversed(found))), None)


class _Events:
    """For an A2A caller, each update. For any other, each part of the result."""

    def __init__(
        self,
        inbound: InboundCall,
        run: Run,
        first: tuple[Update, list[Part]],
        head: Reply,
        stop: Callable[[], None],
    ) -> None:
        self._visit, self._run, self._head, self._stop = inbound, run, head, stop
        self._first: tuple[Update, list[Part]] | None = first
        self._declined = False

    def __aiter__(self) -> _Events:
        return self

    async def __anext__(self) -> bytes:
        if self._declined or not (self._first or await self._run.has_more()):
            raise StopAsyncIteration
        first, self._first, progress = self._first, None, self._run.progress
        try:
            update, fresh = first or await self._run.next()
        except Declined as declined:
            self._declined = True
            return self._error(declined.reply.status, declined.reply.body).encode()
        _redacted(self._visit, update)
        self._head.conversation, self._head.input_required = progress.conversation(), progress.interrupted
        closing = progress.closing_words if progress.settled else []
        if self._visit.call.native:
            events = [Event(wire.encode(update))]
            if spent := _usage(fresh + closing):
                usage = {"input_tokens": spent[0], "output_tokens": spent[1]}
                events.append(Event(wire.encode({"usage": usage}), USAGE_EVENT))
        else:
            events = [Event(parts.value_of(part)) for part in fresh]
            if progress.replaced and events:
                events[0] = events[0]._replace(name=b"replace")
            if progress.failed:
                events.append(self._error(_TASK_FAILED, _failure(progress)))
            else:
                name = b"input-required" if progress.interrupted else b""
                events += [Event(parts.value_of(part), name) for part in closing]
        return b"".join(event.encode() for event in events)

    async def aclose(self) -> None:
        self._stop()

    def _error(self, status: int, said: bytes) -> Event:
        detail = f"`{self._visit.capability.agent.name}` failed during its stream; `reply` has what it said."
        return Event.from_error(AgentError(detail, status=status, outcome="finished", reply=Raw(said)))
