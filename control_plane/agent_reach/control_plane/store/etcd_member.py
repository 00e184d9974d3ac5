"""The connection to one member of etcd: its TLS, its login, and what its refusals mean."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from aetcd.rpc import rpc_pb2, rpc_pb2_grpc

from agent_reach._servers.daemon.address import Address
from agent_reach.control_plane.store.etcd_access import EtcdAccess
from agent_reach.control_plane.store.interface import StoreRefused, StoreUnavailable
from agent_reach.control_plane.store.layout import PREFIX
from agent_reach.errors import InvalidRequest

_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_time_ms", 10_000),  # etcd drops a client that pings more often than every 5 s
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.http2.max_pings_without_data", 0),
)
# A member that is cut off from the rest must fail its calls and watches, not go quiet.
_WITH_LEADER = ("hasleader", "true")
# etcd's and gRPC's status codes do not tell these apart, so their words must.
_LOGIN_NEEDED = ("invalid auth token", "user name is empty", "revision of auth store is old")
_ADVICE = {
    "authentication failed": "Check --etcd-user and --etcd-password-file.",
    "user name is empty": "It wants a login: give --etcd-user and --etcd-password-file.",
    "permission denied": f"Give the user a role that may read and write the prefix {PREFIX}.",
    "certificate_verify_failed": "Give the authority that signed its certificate as --etcd-ca.",
    "verification check failed": "Give --etcd a host name that is in its certificate.",
    "wrong_version_number": "It does not speak TLS: give --etcd URLs with http://.",
}


class Member:
    def __init__(self, address: Address, access: EtcdAccess, timeout: float) -> None:
        self.address, self._access, self._timeout = address, access, timeout
        if access.tls:
            self.channel = grpc.aio.secure_channel(f"dns:///{address}", access.credentials(), _OPTIONS)
        else:
            self.channel = grpc.aio.insecure_channel(f"dns:///{address}", _OPTIONS)
        stubs: Any = rpc_pb2_grpc
        self.kv = stubs.KVStub(self.channel)
        self.leases = stubs.LeaseStub(self.channel)
        self.watcher = stubs.WatchStub(self.channel)
        self.watches: set[Any] = set()
        self._auth = stubs.AuthStub(self.channel)
        self._token: str | None = None if access.user else ""  # None until the first login
        self._login: asyncio.Task[None] | None = None

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (_WITH_LEADER, ("token", self._token)) if self._token else (_WITH_LEADER,)

    @property
    def options(self) -> dict[str, Any]:
        return {"timeout": self._timeout, "metadata": self.metadata}

    async def ask(self, send: Callable[[Member], Awaitable[Any]]) -> Any:
        """Logs in again if the token has expired. etcd did nothing then, so even a write may be resent."""
        if self._token is None:
            await self._log_in(None)
        token = self._token
        try:
            return await send(self)
        except grpc.aio.AioRpcError as error:
            if not (self._access.user and any(words in str(error.details()) for words in _LOGIN_NEEDED)):
                raise
        await self._log_in(token)
        return await send(self)

    def explain(self, details: str) -> StoreUnavailable:
        failed = f"etcd at {self.address} failed: {details}."
        for words, advice in _ADVICE.items():
            if words in details.lower():
                return StoreRefused(f"{failed} {advice}")
        # Either mistake looks like a connection that was dropped.
        wanted = "a client certificate that it trusts (--etcd-cert)" if self._access.tls else "https://"
        advice = f"Check --etcd, that etcd is healthy, and whether it wants {wanted}."
        return StoreUnavailable(f"{failed} {advice}")

    async def _log_in(self, stale: str | None) -> None:
        """Calls that need a login share one, and its failure: etcd takes long to check a password."""
        if self._token == stale:
            if not self._login or self._login.done():
                self._login = asyncio.create_task(self._authenticate())
            await asyncio.shield(self._login)

    async def _authenticate(self) -> None:
        try:
            request = rpc_pb2.AuthenticateRequest(name=self._access.user, password=self._access.password())
            reply = await self._auth.Authenticate(request, timeout=self._timeout, metadata=(_WITH_LEADER,))
            self._token = reply.token
        except InvalidRequest as error:
            raise StoreRefused(error.detail) from None
        except grpc.aio.AioRpcError as error:
            if "authentication is not enabled" not in str(error.details()):
                raise
            self._token = ""  # so that replicas can be given a login before etcd starts to ask for one
