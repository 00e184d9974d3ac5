"""One request at /a2a/{agent}, and what both kinds of agent do with it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from typing import NamedTuple

import msgspec

from agent_reach.errors import ReachError
from agent_reach.http.events import ERROR_EVENT, USAGE_EVENT, Event, parse_events
from agent_reach.http.message import EVENT_STREAM_HEADERS, Headers, Response, Stream
from agent_reach.model.call import ReachRequest
from agent_reach.sidecar.a2a import parts, rpc
from agent_reach.sidecar.a2a.ids import Place, Seals
from agent_reach.sidecar.a2a.wire import SendParams, Update
from agent_reach.sidecar.api.calls import timeout_in
from agent_reach.sidecar.core import Core
from agent_reach.sidecar.origin import Origin
from agent_reach.sidecar.target import Target


class _Choice(msgspec.Struct):
    capability: str | None = None


_read_choice = msgspec.json.Decoder(_Choice | None).decode


class Asking(NamedTuple):
    core: Core
    origin: Origin
    headers: Headers
    offered: list[Target]
    seals: Seals
    responder: rpc.Responder

    def request(self, params: SendParams | None, instance: str = "", capability: str = "") -> ReachRequest:
        query = None
        if params:
            capability = _named_in(params.message.metadata) or _named_in(params.metadata) or capability
            query = None if capability or len(self.offered) == 1 else parts.text_of(params.message.parts)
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
        body = self.responder.result(result)
        if self.origin.wants_stream:
            return Response(200, Event(body).encode(), EVENT_STREAM_HEADERS)
        return Response(200, body)

    def stream(
        self, source: Stream, updates: Callable[[AsyncGenerator[Event]], AsyncGenerator[Update]]
    ) -> Response:
        return Response(
            200, head=EVENT_STREAM_HEADERS, stream=_Responses(self, source, updates(_events(source)))
        )


def no_such_task() -> rpc.Refusal:
    return rpc.Refusal(rpc.TASK_NOT_FOUND, "There is no such task. Ask the sidecar that gave you its id.")


def _named_in(metadata: msgspec.Raw) -> str | None:
    try:
        choice = _read_choice(metadata) if metadata else None
    except ValueError as error:
        raise rpc.Refusal(rpc.INVALID_PARAMS, f"`metadata` is not valid: {error}.") from None
    return choice.capability if choice else None


async def _events(source: Stream) -> AsyncGenerator[Event]:
    async for piece in source:
        for event in parse_events(piece):
            if event.name == ERROR_EVENT:
                event.value()  # raises the error that it carries
            if event.name != USAGE_EVENT:
                yield event


class _Responses:
    """Not a generator, since it must close its source even if it was never read."""

    def __init__(self, asking: Asking, source: Stream, updates: AsyncGenerator[Update]) -> None:
        self._asking, self._source, self._updates = asking, source, updates

    def __aiter__(self) -> _Responses:
        return self

    async def __anext__(self) -> bytes:
        responder = self._asking.responder
        try:
            return Event(responder.result(await anext(self._updates))).encode()
        except ReachError as error:
            error.trace_id = self._asking.origin.trace_id
            return Event(responder.error(error)).encode()

    async def aclose(self) -> None:
        await self._source.aclose()
