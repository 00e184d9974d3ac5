"""Authenticates the console's requests. The session is a header, not a cookie, to rule out CSRF."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from starlette.requests import Request

from agent_reach._servers.rpc.token import Token
from agent_reach.control_plane.console.backend import ConsoleBackend
from agent_reach.control_plane.identity.sessions import signed_out
from agent_reach.control_plane.identity.tokens import TokenClaims
from agent_reach.errors import Forbidden, InvalidRequest
from agent_reach.model.agent import ListedAgent
from agent_reach.model.codec import Document, Reader

Reply = TypeVar("Reply")

_TIMEOUT = 30  # seconds, for a model that is still loading


class _Credential(Document, frozen=True):
    ticket: str = ""
    token: str = ""


_CREDENTIAL = Reader(_Credential, "sign-in")


class ConsoleRequest:
    """One request of someone who is signed in."""

    def __init__(self, backend: ConsoleBackend, request: Request, body: bytes) -> None:
        self.backend, self.query, self.body = backend, request.query_params, body
        self._token = backend.sessions.token_of(request.headers.get("authorization", "").partition(" ")[2])
        self.claims = _verify(backend, self._token)

    def rpc(self, method: Callable[[Any, Any], Awaitable[Reply]], request: object) -> Awaitable[Reply]:
        """Calls a gRPC service's method with the user's token, so that the service does the authorization."""
        return method(request, _TokenContext(self._token))

    def instances(self, **filters: str) -> list[ListedAgent]:
        """Lists instances from the parsed documents. Parsing them again would block the event loop."""
        return [
            ListedAgent.of(r.document.agent, healthy=r.healthy, suspect=r.suspect, sidecar=r.sidecar_id)
            for r in self.backend.distribution.visible_to(self.claims.scope, **filters)
        ]


class _TokenContext:
    """As much of a gRPC context as the services read."""

    def __init__(self, token: str) -> None:
        self._token = token

    def invocation_metadata(self) -> list[tuple[str, str]]:
        return [("authorization", f"Bearer {self._token}")]

    def auth_context(self) -> dict[str, Any]:
        return {}

    def time_remaining(self) -> float:
        return _TIMEOUT


def sign_in(backend: ConsoleBackend, body: bytes) -> object:
    given = _CREDENTIAL.from_json(body)
    token = backend.sessions.redeem(given.ticket) if given.ticket else given.token.strip()
    _verify(backend, token)
    return {"session": backend.sessions.session(token)}


async def viewer(request: ConsoleRequest) -> object:
    claims = request.claims
    return {"role": claims.role, "scope": claims.scope, "jaeger_url": request.backend.jaeger_url}


def _verify(backend: ConsoleBackend, token: str) -> TokenClaims:
    try:
        return backend.tokens.verify(Token.parse(token))
    except (Forbidden, InvalidRequest) as error:
        raise signed_out(error.detail) from None
