"""Checks the caller's certificate before every method on the mutual-TLS port.

TLS checks a certificate once, at the handshake. This checks it at each call, and ends the streams of
one that is revoked, expires or loses its root.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import Any

import grpc

from agent_reach.control_plane.identity.authority import Authority
from agent_reach.control_plane.identity.callers import (
    Behaviour,
    Context,
    aborting,
    calling_cert,
    calling_sidecar,
)
from agent_reach.control_plane.identity.cert_info import CertInfo
from agent_reach.control_plane.identity.own_certificate import SPIFFE_ID
from agent_reach.control_plane.identity.revocations import Revocations
from agent_reach.errors import Forbidden, ReachError, Unavailable

_FOR_REPLICAS = "/agent_reach.v1.Replicas/"


class AuthInterceptor(grpc.aio.ServerInterceptor):
    def __init__(self, authority: Authority, revocations: Revocations) -> None:
        self._authority, self._revocations = authority, revocations
        self._running: dict[asyncio.Timeout, tuple[str, CertInfo]] = {}
        self._guarded: dict[str, Any] = {}
        authority.listeners.append(self._end_refused_streams)
        revocations.listeners.append(self._end_refused_streams)

    def revocation(self, sidecar_id: str, token_id: str) -> Forbidden | None:
        if sidecar_id in self._revocations:
            return Forbidden(
                f"The sidecar {sidecar_id} was revoked. To join as a new one, start it with an empty --data."
            )
        if token_id in self._revocations:
            return Forbidden(
                f"The token {token_id}, with which this sidecar joined, was revoked. Restart it with another."
            )
        return None

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        method = handler_call_details.method
        if method not in self._guarded:
            handler = await continuation(handler_call_details)
            if not handler or not method.startswith("/agent_reach."):
                return handler
            kind = "_".join(
                "stream" if s else "unary" for s in (handler.request_streaming, handler.response_streaming)
            )
            identify = _replica_id if method.startswith(_FOR_REPLICAS) else lambda c: calling_sidecar(c).id
            guarded = self._guard(getattr(handler, kind), identify, is_stream=handler.response_streaming)
            self._guarded[method] = handler._replace(**{kind: aborting(guarded)})
        return self._guarded[method]

    def _guard(
        self, behaviour: Behaviour, identify: Callable[[Context], str], *, is_stream: bool
    ) -> Behaviour:
        async def guarded(request: Any, context: Context) -> Any:
            caller = identify(context), calling_cert(context)
            if refusal := self._refusal(*caller):
                raise refusal
            if not is_stream:
                return await behaviour(request, context)
            limit = asyncio.timeout(caller[1].expires_at - time.time())
            try:
                async with limit:
                    self._running[limit] = caller
                    return await behaviour(request, context)
            except TimeoutError:
                if not limit.expired():
                    raise
            finally:
                del self._running[limit]
            raise self._refusal(*caller) or _outdated()

        return guarded

    def _refusal(self, sidecar_id: str, cert: CertInfo) -> ReachError | None:
        if revoked := self.revocation(sidecar_id, cert.token_id):
            return revoked
        trusted = any(map(cert.is_signed_by, self._authority.roots.trusted))
        return None if trusted and time.time() < cert.expires_at else _outdated()

    def _end_refused_streams(self) -> None:
        for limit, caller in self._running.items():
            if not limit.expired() and self._refusal(*caller):
                limit.reschedule(0)


def _replica_id(context: Context) -> str:
    """Refuses all but replicas, which have no id that could be revoked."""
    if SPIFFE_ID.encode() not in context.auth_context().get("x509_subject_alternative_name", ()):
        raise Forbidden("Only a replica of the control plane may make this call.")
    return ""


def _outdated() -> Unavailable:
    return Unavailable("This connection's certificate has expired, or its root was dropped. Connect again.")
