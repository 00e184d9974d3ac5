"""The Gateway service: /v1/send and /v1/route, over gRPC."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any

import grpc

from agent_reach._servers.rpc.status import abort
from agent_reach.errors import ReachError
from agent_reach.http.events import USAGE_EVENT, parse_events
from agent_reach.http.message import JSON
from agent_reach.model.codec import to_json
from agent_reach.sidecar.app import App
from agent_reach.sidecar.base.ids import new_id
from agent_reach.sidecar.context.caller import Caller
from agent_reach.sidecar.frontends.grpc.messages import decision_from, request_from, response_from, result_of
from agent_reach.sidecar.frontends.http import envelope
from agent_reach.sidecar.frontends.http.calls import payload_of
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.outbound.collect import collected
from agent_reach.sidecar.outbound.delivery import Delivery
from agent_reach.v1.gateway_pb2 import RouteDecision, SendRequest, SendResponse

if TYPE_CHECKING:
    Context = grpc.aio.ServicerContext[Any, Any]


class GatewayService:
    """gRPC cancels a method's task when its caller leaves, which cancels the call."""

    def __init__(self, core: Callable[[], Awaitable[App]]) -> None:
        self.running = 0
        self._core = core

    async def Send(self, message: SendRequest, context: Context) -> SendResponse:
        try:
            with self._counted():
                core = await self._core()
                with _origin(core, context) as origin:
                    delivery, reply = await _call(core, origin, message, context)
                    whole = await collected(reply) if reply.stream else reply
                    return response_from(envelope.as_reply(delivery, whole))
        except ReachError as error:
            return await _failure(error, message, context)

    async def SendStream(self, message: SendRequest, context: Context) -> None:
        try:
            with self._counted():
                core = await self._core()
                with _origin(core, context, wants_stream=True) as origin:
                    delivery, reply = await _call(core, origin, message, context)
                    if reply.stream:
                        await _relay(delivery, reply, context)
                    else:
                        await context.write(response_from(envelope.as_reply(delivery, reply)))
        except ReachError as error:
            await context.write(await _failure(error, message, context))

    async def Route(self, message: SendRequest, context: Context) -> RouteDecision:
        try:
            with self._counted():
                core = await self._core()
                origin, request = _origin(core, context), request_from(message, context.time_remaining())
                return decision_from(await core.resolver.explain(origin, request))
        except ReachError as error:
            await abort(context, error)

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        self.running += 1
        try:
            yield
        except ReachError as error:
            error.trace_id = error.trace_id or new_id()
            raise
        finally:
            self.running -= 1


def _origin(core: App, context: Context, *, wants_stream: bool = False) -> Caller:
    headers: dict[bytes, bytes] = {}
    for key, value in context.invocation_metadata() or ():
        if isinstance(value, str):
            name, text = key.encode(), value.encode(errors="replace")
            headers[name] = headers[name] + b"," + text if name in headers else text
    origin = Caller(headers, core.identity, core.inbound.visits)
    origin.wants_stream = wants_stream
    return origin


def _call(
    core: App, origin: Caller, message: SendRequest, context: Context
) -> Awaitable[tuple[Delivery, Reply]]:
    request = request_from(message, context.time_remaining())
    return core.outbound.call(origin, request, JSON, payload_of(request))


async def _relay(delivery: Delivery, head: Reply, context: Context) -> None:
    async with contextlib.aclosing(head.stream):
        response = response_from(envelope.as_reply(delivery, head))
        async for events in head.stream:
            for event in parse_events(events):
                if event.name != USAGE_EVENT:
                    response.result, response.event = result_of(event), event.name.decode(errors="replace")
                    await context.write(response)
                    response = SendResponse()
    ending = response_from(envelope.as_reply(delivery, head.stream.ending.result()))
    if ending.HasField("usage") or ending.conversation:
        ending.ClearField("result")
        await context.write(ending)


async def _failure(error: ReachError, message: SendRequest, context: Context) -> SendResponse:
    if not message.problem_in_response:
        await abort(context, error)
    return SendResponse(problem=to_json(error.to_problem()).decode())
