"""One request at /a2a/{agent}, and what both kinds of agent do with it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from typing import NamedTuple

import msgspec

from agent_reach.errors import ReachError
from agent_reach.http.events import ERROR_EVENT, Event
from agent_reach.http.message import EVENT_STREAM_HEADERS, Headers, Response, Stream
from agent_reach.model.call import ReachRequest
from agent_reach.sidecar.context.caller import Caller
from agent_reach.sidecar.context.options import CallOptions
from agent_reach.sidecar.frontends.a2a.ids import IdSigner, Place
from agent_reach.sidecar.frontends.interface import Mesh
from agent_reach.sidecar.frontends.parsing import timeout_in
from agent_reach.sidecar.outbound.result import value_events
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
    offered: list[Target]
    seals: IdSigner
    responder: rpc.Responder

    def request(self, params: SendParams | None, instance: str = "", capability: str = "") -> ReachRequest:
        query = None
        if params:
            capability = _named_in(params.message.metadata) or _named_in(params.metadata) or capability
            query = parts.text_of(params.message.parts) or None
        return ReachRequest(
            agent=instance or self.offered[0].agent,
            namespace=self.offered[0].namespace,
            capability=capability or None,
            query=query,
            timeout=timeout_in(self.headers),
        )

    def task(self, sealed: str) -> Place:
        place = self.seals.open(sealed)
        if place is None or (place.instance and not place.capability):
            raise no_such_task()
        return place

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
        """Events that arrive together leave together."""

        async def pieces() -> AsyncGenerator[bytes]:
            ready = []
            if opening:
                yield self._event(opening)
            try:
                async for piece in source:
                    for event in value_events(piece):
                        if event.name == ERROR_EVENT:
                            event.value()  # raises the error that it carries
                        ready.append(self._event(update_of(event)))
                    if ready:
                        yield b"".join(ready)
                        ready.clear()
            except ReachError as error:
                error.trace_id = self.caller.trace_id
                yield b"".join([*ready, Event(self.responder.error(error)).encode()])
            else:
                if closing:
                    yield self._event(closing)

        return Response(200, head=EVENT_STREAM_HEADERS, stream=_Responses(source, pieces()))

    def _event(self, result: object) -> bytes:
        return Event(self.responder.result(result)).encode()


def no_such_task() -> rpc.Refusal:
    return rpc.Refusal(rpc.TASK_NOT_FOUND, "There is no such task. Ask the sidecar that gave you its id.")


def _named_in(metadata: msgspec.Raw) -> str | None:
    try:
        choice = _read_choice(metadata) if metadata else None
    except ValueError as error:
        raise rpc.Refusal(rpc.INVALID_PARAMS, f"`metadata` is not valid: {error}.") from None
    return choice.capability if choice else None


class _Responses:
    """Not a generator, since it must close its source even if it was never read."""

    def __init__(self, source: Stream, pieces: AsyncGenerator[bytes]) -> None:
        self._source, self._pieces = source, pieces

    def __aiter__(self) -> _Responses:
        return self

    async def __anext__(self) -> bytes:
        return await anext(self._pieces)

    async def aclose(self) -> None:
        await self._source.aclose()
