"""The Gateway service: /v1/send and /v1/route, over gRPC."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any

import grpc

from agent_reach._servers.rpc.status import abort
from agent_reach.errors import ReachError
from agent_reach.http.message import JSON
from agent_reach.model.codec import to_json
from agent_reach.sidecar.base.ids import new_id
from agent_reach.sidecar.context.caller import Caller, CallOptions
from agent_reach.sidecar.frontends.grpc.messages import decision_from, request_from, response_from, result_of
from agent_reach.sidecar.frontends.interface import Mesh
from agent_reach.sidecar.frontends.parsing import payload_of
from agent_reach.sidecar.outbound.result import Result, value_events
from agent_reach.v1.gateway_pb2 import RouteDecision, SendRequest, SendResponse

if TYPE_CHECKING:
    Context = grpc.aio.ServicerContext[Any, Any]


class GatewayService:
    """gRPC cancels a method's task when its caller leaves, which cancels the call."""

    def __init__(self, mesh: Callable[[], Awaitable[Mesh]]) -> None:
        self.running = 0
        self._mesh = mesh

    async def Send(self, message: SendRequest, context: Context) -> SendResponse:
        try:
            with self._counted():
                mesh = await self._mesh()
                with _caller(mesh, context) as caller:
                    result = await _call(mesh, caller, CallOptions(), message, context)
                    return response_from(result.as_reply())
        except ReachError as error:
            return await _failure(error, message, context)

    async def SendStream(self, message: SendRequest, context: Context) -> None:
        try:
            with self._counted():
                mesh = await self._mesh()
                with _caller(mesh, context) as caller:
                    result = await _call(mesh, caller, CallOptions(wants_stream=True), message, context)
                    if result.reply.stream:
                        await _relay(result, context)
                    else:
                        await context.write(response_from(result.as_reply()))
        except ReachError as error:
            await context.write(await _failure(error, message, context))

    async def Route(self, message: SendRequest, context: Context) -> RouteDecision:
        try:
            with self._counted():
                mesh = await self._mesh()
                caller, request = _caller(mesh, context), request_from(message, context.time_remaining())
                return decision_from(await mesh.outbound.selector.explain(caller, request))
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


def _caller(mesh: Mesh, context: Context) -> Caller:
    headers: dict[bytes, bytes] = {}
    for key, value in context.invocation_metadata() or ():
        if isinstance(value, str):
            name, text = key.encode(), value.encode(errors="replace")
            headers[name] = headers[name] + b"," + text if name in headers else text
    return mesh.callers.identify(headers)


def _call(
    mesh: Mesh, caller: Caller, options: CallOptions, message: SendRequest, context: Context
) -> Awaitable[Result]:
    request = request_from(message, context.time_remaining())
    return mesh.outbound.call(caller, options, request, JSON, payload_of(request))


async def _relay(result: Result, context: Context) -> None:
    async with contextlib.aclosing(result.reply.stream) as stream:
        response = response_from(result.as_reply())
        async for chunk in stream:
            for event in value_events(chunk):
                response.result, response.event = result_of(event), event.name.decode(errors="replace")
                await context.write(response)
                response = SendResponse()
    ending = response_from(result.with_reply(stream.ending.result()).as_reply())
    if ending.HasField("usage") or ending.conversation:
        ending.ClearField("result")
        await context.write(ending)


async def _failure(error: ReachError, message: SendRequest, context: Context) -> SendResponse:
    if not message.problem_in_response:
        await abort(context, error)
    return SendResponse(problem=to_json(error.to_problem()).decode())
