"""One connection to a replica of the control plane, and the work that lasts as long as it does."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar, cast

import grpc

from agent_reach._servers.rpc.status import from_rpc_error
from agent_reach.errors import Unavailable
from agent_reach.sidecar.base.background import in_background
from agent_reach.v1 import claims_pb2_grpc, identity_pb2_grpc, registry_pb2_grpc, routing_pb2_grpc
from agent_reach.v1.registry_pb2 import Move

T = TypeVar("T")

_CONNECTION_BROKE = "The connection to the control plane broke."


async def call(rpc: Awaitable[T]) -> T:
    """Awaits a call to the control plane, with typed errors."""
    try:
        return await rpc
    except grpc.aio.AioRpcError as error:
        raise from_rpc_error(error) from None
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        # grpc reports a call whose channel or stream went away under it as cancelled.
        raise Unavailable(_CONNECTION_BROKE) from None


class _ClosableChannel:
    """grpc refuses a call on a closed channel as it is made, before `call` has anything to await."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._channel = channel

    def __getattr__(self, name: str) -> object:
        return getattr(self._channel, name)

    def unary_unary(self, *method: Any, **codecs: Any) -> Callable[..., object]:
        rpc = self._channel.unary_unary(*method, **codecs)

        def start(request: object, **options: Any) -> object:
            try:
                return rpc(request, **options)
            except grpc.aio.UsageError:
                raise Unavailable(_CONNECTION_BROKE) from None

        return start


class Session:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.channel = channel = cast("grpc.aio.Channel", _ClosableChannel(channel))
        self.registry = registry_pb2_grpc.RegistryStub(channel)
        self.claims = claims_pb2_grpc.ClaimsStub(channel)
        self.routing = routing_pb2_grpc.RoutingStub(channel)
        self.identity = identity_pb2_grpc.IdentityStub(channel)
        # Reasons to replace this session, which its streams report.
        self.roots_differ = False
        self.move: Move | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._required: list[asyncio.Task[None]] = []

    def depend_on(self, *works: Coroutine[Any, Any, None]) -> None:
        """Starts work that the session needs. It ends only by raising, which breaks the session."""
        self._required += map(self.start, works)

    async def broken(self) -> None:
        """Raises once work that it depends on has failed, or the session is closed."""
        await asyncio.wait(self._required, return_when=asyncio.FIRST_COMPLETED)
        await call(next(task for task in self._required if task.done()))

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs `work` until the session is closed. Await the task through `call`."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def close(self, grace: float | None = None) -> asyncio.Task[object]:
        """Ends its tasks at once. Other calls that are under way get `grace` seconds."""
        for task in self._tasks:
            task.cancel()
        return in_background(self.channel.close(grace))

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        # When streams break together, only the first is awaited. And a cancellation that is left in its
        # task holds the stream, which keeps the connection open though the channel is closed.
        with contextlib.suppress(asyncio.CancelledError):
            task.exception()
