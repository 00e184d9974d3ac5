"""Identifies the caller of a gRPC method, by its certificate or its token."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import grpc

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach._servers.rpc.status import abort
from agent_reach._servers.rpc.token import Token
from agent_reach.control_plane.identity.cert_info import CertInfo, read_cert_info
from agent_reach.control_plane.identity.tokens import TokenClaims, Tokens
from agent_reach.errors import Forbidden, InvalidRequest, ReachError

if TYPE_CHECKING:
    Context = grpc.aio.ServicerContext[Any, Any]
else:
    Context = grpc.aio.ServicerContext

Behaviour = Callable[[Any, Context], Awaitable[Any]]


def aborting(method: Behaviour) -> Behaviour:
    """Services raise `ReachError`. Here, at the edge, it becomes the call's status."""

    async def behaviour(request: Any, context: Context) -> Any:
        try:
            return await method(request, context)
        except ReachError as error:
            await abort(context, error)

    return behaviour


def has_certificate(context: Context) -> bool:
    return "x509_pem_cert" in context.auth_context()


def calling_sidecar(context: Context) -> SidecarIdentity:
    for name in context.auth_context().get("x509_subject_alternative_name", ()):
        try:
            return SidecarIdentity.from_spiffe_id(name.decode())
        except ValueError:
            continue
    raise Forbidden("This call needs a sidecar's certificate. Join, then call the address that Locate gives.")


def calling_cert(context: Context) -> CertInfo:
    """For a caller that `calling_sidecar` has accepted."""
    [presented] = context.auth_context()["x509_pem_cert"]
    return read_cert_info(presented)


def admin_actor(context: Context, tokens: Tokens) -> str:
    """Refuses all but the admin token, and returns the caller's name in the audit log."""
    if (claims := token_claims(context, tokens)).role != "admin":
        raise Forbidden("This needs the admin token. Use admin.token from the control plane's data folder.")
    return f"token {claims.id}"


def bearer_token(context: Context) -> str:
    header = next(
        (str(value) for name, value in context.invocation_metadata() or () if name == "authorization"), ""
    )
    return header.partition(" ")[2]


def token_claims(context: Context, tokens: Tokens) -> TokenClaims:
    try:
        return tokens.verify(Token.parse(bearer_token(context)))
    except InvalidRequest:
        raise Forbidden("This call needs a token. Send it as `authorization: Bearer TOKEN`.") from None
