"""One request at /a2a/{agent}, and what both kinds of agent do with it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from typing import NamedTuple

import msgspec

from agent_reach.errors import ReachError
from agent_reach.http.events import ERROR_EVENT, Event
from agent_reach.http.message import EVENT_STREAM_HEADERS, Headers, Response, Stream
from agent_reach.model.call import ReachRequest
from agent_reach.sidecar.context.caller import Caller, CallOptions
from agent_reach.sidecar.frontends.a2a.ids import IdCipher, Ref
from agent_reach.sidecar.frontends.interface import Mesh
from agent_reach.sidecar.frontends.parsing import timeout_in
from agent_reach.sidecar.frontends.responses import EndsWithError
from agent_reach.sidecar.outbound.result import value_events
from agent_reach.sidecar.protocols import jsonrpc
from agent_reach.sidecar.protocols.a2a import parts, rpc
from agent_reach.sidecar.protocols.a2a.wire import SendParams, Update
from agent_reach.sidecar.routing.target import Target


class _Choice(msgspec.Struct):
    capability: str | None = None


_read_choice = msgspec.json.Decoder(_Choice | None).decode


class A2aRequest(NamedTuple):
    mesh: Mesh
    caller: Caller
    options: CallOptions
    headers: Headers
    targets: list[Target]
    ids: IdCipher
    responder: rpc.Responder

    def request(self, params: SendParams | None, instance: str = "", capability: str = "") -> ReachRequest:
        query = None
        if params:
            capability = _named_in(params.message.metadata) or _named_in(params.metadata) or capability
            query = parts.text_of(params.message.parts) or None
        return ReachRequest(
            agent=instance or self.targets[0].agent,
            namespace=self.targets[0].namespace,
            capability=capability or None,
            query=query,
            timeout=timeout_in(self.headers),
        )

    def task(self, public_id: str) -> Ref:
        ref = self.ids.decrypt(public_id)
        if ref is None or (ref.instance and not ref.capability):
            raise no_such_task()
        return ref

    def answer(self, result: object) -> Response:
        if self.options.wants_stream:
            return Response(200, self._event(result), EVENT_STREAM_HEADERS)
        return Response(200, self.responder.result(result))

    def stream(
        self,
        source: Stream,
        update_of: Callable[[Event], Update],
        opening: Update | None = None,
        closing: Update | None = None,
    ) -> Response:
        """Events that arrive in one chunk are written in one chunk."""
        ready: list[bytes] = []

        async def chunks() -> AsyncGenerator[bytes]:
            if opening:
                yield self._event(opening)
            async for chunk in source:
                for event in value_events(chunk):
                    if event.name == ERROR_EVENT:
                        event.value()  # raises the error that it carries
                    ready.append(self._event(update_of(event)))
                if ready:
                    yield b"".join(ready)
                    ready.clear()
            if closing:
                yield self._event(closing)

        def last(error: ReachError) -> bytes:
            return b"".join([*ready, Event(self.responder.error(error)).encode()])

        stream = EndsWithError(source, chunks(), self.caller.trace_id, last)
        return Response(200, head=EVENT_STREAM_HEADERS, stream=stream)

    def _event(self, result: object) -> bytes:
        return Event(self.responder.result(result)).encode()


def no_such_task() -> rpc.Refusal:
    return rpc.Refusal(rpc.TASK_NOT_FOUND, "There is no such task. Ask the sidecar that gave you its id.")


def _named_in(metadata: msgspec.Raw) -> str | None:
    try:
        choice = _read_choice(metadata) if metadata else None
    except ValueError as error:
        raise rpc.Refusal(jsonrpc.INVALID_PARAMS, f"`metadata` is not valid: {error}.") from None
    return choice.capability if choice else None
