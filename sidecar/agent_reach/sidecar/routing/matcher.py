"""Asks the control plane which capabilities match a query, and remembers the answers."""

from __future__ import annotations

import hashlib
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from agent_reach.errors import DeadlineExceeded, Unavailable
from agent_reach.sidecar.control.connection import ControlConnection
from agent_reach.sidecar.control.publisher import Publisher
from agent_reach.sidecar.control.session import call
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.v1.routing_pb2 import MatchRequest, MatchResponse

if TYPE_CHECKING:
    from agent_reach.v1.routing_pb2_grpc import RoutingAsyncStub

T = TypeVar("T")

_CACHE_SECONDS = 300
_MAX_CACHED = 1024
# The model reads far less than this, and also from both ends.
_MAX_CHARS_AT_EACH_END = 8192


class Matcher:
    def __init__(self, table: RouteTable, control: ControlConnection, publisher: Publisher) -> None:
        self._control, self._publisher = control, publisher
        self._cache: OrderedDict[bytes, tuple[float, bytes]] = OrderedDict()
        table.on_change.append(self.clear_cache)

    def clear_cache(self) -> None:
        # A new dict, so that an answer that is on its way lands in the old one.
        self._cache = OrderedDict()

    async def match(self, question: MatchRequest, timeout: float) -> MatchResponse:
        key = hashlib.blake2b(question.SerializeToString(), digest_size=16).digest()
        cache = self._cache
        if key in cache and (time.monotonic() < cache[key][0] or not self._control.session):
            cache.move_to_end(key)
            answer = MatchResponse.FromString(cache[key][1])
            answer.input_tokens = answer.output_tokens = 0  # the call that asked has paid
            return answer

        query = question.query
        if len(query) > 2 * _MAX_CHARS_AT_EACH_END:
            question.query = f"{query[:_MAX_CHARS_AT_EACH_END]} {query[-_MAX_CHARS_AT_EACH_END:]}"
            question.fill = False  # arguments from a part of the words would drop the rest
        try:
            answer = await self.ask(lambda routing: routing.Match(question, timeout=timeout))
        except DeadlineExceeded as error:
            raise DeadlineExceeded(error.detail, outcome="not_started", limit="timeout") from None
        # Arguments are not kept, since "today" and "in an hour" go out of date.
        if answer.complete and not answer.verdict.HasField("arguments"):
            cache[key] = time.monotonic() + _CACHE_SECONDS, answer.SerializeToString()
            if len(cache) > _MAX_CACHED:
                cache.popitem(last=False)
        return answer

    async def update(self, rpc: Callable[[RoutingAsyncStub], Awaitable[T]]) -> T:
        """Like `ask`, for a request that changes what queries match."""
        try:
            return await self.ask(rpc)
        finally:
            self.clear_cache()  # the stream will say so too, but perhaps after the caller's next request

    async def ask(self, rpc: Callable[[RoutingAsyncStub], Awaitable[T]]) -> T:
        await self._publisher.caught_up()
        session = await self._control.current_session()
        if session is None:
            raise Unavailable(
                f"Routing by words needs the control plane. {self._control.problem} "
                "Calls by name, and queries that were routed before, still work."
            )
        return await call(rpc(session.routing))
