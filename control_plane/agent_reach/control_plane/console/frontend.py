"""The ways into the console: tickets over gRPC, and the paths of `--http` that are not probes."""

from __future__ import annotations

import asyncio
import importlib
from typing import TYPE_CHECKING, NamedTuple

from agent_reach.control_plane.console.sessions import Sessions
from agent_reach.control_plane.identity.callers import Context, bearer_token, token_claims, typed_errors
from agent_reach.control_plane.identity.tokens import Tokens
from agent_reach.control_plane.registry.distribution import Distribution
from agent_reach.control_plane.registry.mirror import Mirror
from agent_reach.control_plane.services.admin import AdminService
from agent_reach.control_plane.services.routing import RoutingService
from agent_reach.errors import Unavailable
from agent_reach.http.message import Handler, Request, Response
from agent_reach.v1 import console_pb2 as pb
from agent_reach.v1.console_pb2_grpc import ConsoleServicer

if TYPE_CHECKING:
    from agent_reach.control_plane.insight.insight import Insight


class Backend(NamedTuple):
    """What the console asks of its replica."""

    passes: Sessions
    tokens: Tokens
    mirror: Mirror
    distribution: Distribution
    admin: AdminService
    routing: RoutingService
    insight: Insight
    jaeger_url: str | None


class ConsoleFrontend(ConsoleServicer):
    _backend: Backend | None = None
    _url: str | None = None
    _site: Handler | None = None

    def open(self, backend: Backend, url: str | None) -> None:
        self._backend, self._url = backend, url

    @typed_errors
    async def IssueTicket(self, request: pb.IssueTicketRequest, context: Context) -> pb.Ticket:
        backend = self._opened()
        token_claims(context, backend.tokens)
        if not self._url:
            return pb.Ticket()
        return pb.Ticket(url=self._url, ticket=backend.passes.ticket(bearer_token(context)))

    async def handle(self, request: Request) -> Response:
        if self._site is None:  # only a replica whose console is visited pays for the web framework
            site = await asyncio.to_thread(importlib.import_module, f"{__package__}.site")
            self._site = site.build_site(self._opened())
        return await self._site(request)

    def _opened(self) -> Backend:
        if self._backend is None:
            raise Unavailable("The control plane has not read its store yet. Its log says why.")
        return self._backend
