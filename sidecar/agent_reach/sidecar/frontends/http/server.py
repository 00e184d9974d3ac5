"""The local API's HTTP handler. It keeps web pages out, and finds each request's endpoint."""

from __future__ import annotations

import asyncio
import functools
import ipaddress
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from agent_reach._servers.daemon.address import is_loopback
from agent_reach._servers.daemon.waiting import wait_for_event
from agent_reach._servers.model.checkup import Checkup
from agent_reach.errors import Forbidden, InvalidRequest, NotFound, Unavailable
from agent_reach.http.message import Request, Response
from agent_reach.model.codec import to_json
from agent_reach.model.names import near_names, suggestion
from agent_reach.sidecar.control.connection import ControlConnection
from agent_reach.sidecar.frontends import http_proxy
from agent_reach.sidecar.frontends.http.endpoints import ENDPOINTS, Endpoint
from agent_reach.sidecar.frontends.http.openapi import openapi_document
from agent_reach.sidecar.frontends.interface import Readiness, Sidecar
from agent_reach.sidecar.frontends.parsing import path_of

_STARTUP_WAIT_SECONDS = 5
_SCOPE_WIDE_PATHS = frozenset({"/v1/doctor", "/v1/drain", "/metrics"})


class LocalApi:
    """It listens from the start, so that it can say why the sidecar is not ready."""

    def __init__(
        self,
        control: ControlConnection,
        checkup: Callable[[], Awaitable[Checkup]],
        *,
        drain_seconds: float,
        exposed: bool,
        console_url: str | None,
    ) -> None:
        """`exposed` says that other hosts can reach it."""
        self._control, self._drain_seconds, self._exposed = control, drain_seconds, exposed
        self._checkup, self._console_url = checkup, console_url
        self._sidecar: Sidecar | None = None
        self._opened = asyncio.Event()

    def open(self, sidecar: Sidecar) -> None:
        self._sidecar = sidecar
        self._opened.set()

    def handle(self, request: Request) -> Awaitable[Response]:
        if not request.target.startswith(b"/"):
            return self._proxy(request)
        headers = request.headers
        host = headers.get(b"host", b"localhost")
        foreign_origin = b"origin" in headers and headers[b"origin"] != b"http://" + host
        if foreign_origin or not _is_own_host(host, self._exposed):
            raise Forbidden(
                "The local API is for programs on this host. Call it at 127.0.0.1, and not from a web page."
            )
        endpoint = _endpoint(request.method, request.target)
        if endpoint.path in _SCOPE_WIDE_PATHS and self._sidecar:
            _check_whole_scope(self._sidecar, request)
        if endpoint.handler and self._sidecar:
            return endpoint.handler(self._sidecar, request)
        return self._answer(endpoint, request)

    async def _answer(self, endpoint: Endpoint, request: Request) -> Response:
        if endpoint.path == "/healthz":
            return Response(200, b'{"ok":true}')
        if endpoint.path == "/openapi.json":
            return Response(200, to_json(openapi_document()))
        if endpoint.path == "/dashboard":
            if not self._console_url:
                raise NotFound("This sidecar was given no --console-url. Run `reachctl dashboard`.")
            return Response(302, head=b"location: %b/\r\n" % self._console_url.encode())
        if endpoint.path == "/v1/doctor":
            return Response(200, to_json(await self._checkup()))
        if endpoint.handler:
            return await endpoint.handler(await self.sidecar(), request)
        if endpoint.path == "/v1/drain":
            sidecar = await self.sidecar()
            await sidecar.drain(self._drain_seconds)
            return Response(200, to_json(sidecar.status()))
        return Response(200, to_json(await self.readiness()))

    async def readiness(self) -> Readiness:
        return (await self.sidecar(0)).readiness()

    async def metrics(self) -> bytes:
        return (await self.sidecar(0)).metrics()

    async def _proxy(self, request: Request) -> Response:
        if http_proxy.is_for_an_agent(request):
            return await http_proxy.to_agent(await self.sidecar(), request)
        if self._exposed:  # or it would be an open proxy into its network, and to its agents' own ports
            raise Forbidden("With --host, the sidecar proxies only to agents. Put other hosts in NO_PROXY.")
        return await http_proxy.to_other_host(request)

    async def sidecar(self, wait: float = _STARTUP_WAIT_SECONDS) -> Sidecar:
        if self._sidecar is None:
            await wait_for_event(self._opened, wait)
        if self._sidecar is None:
            raise Unavailable(f"The sidecar has no routes yet. {self._control.problem}")
        return self._sidecar


def _check_whole_scope(sidecar: Sidecar, request: Request) -> None:
    if sidecar.callers.identify(request.headers).namespace != sidecar.callers.identity.scope:
        raise Forbidden("This covers other namespaces than the calling agent's. Ask from outside its call.")


@functools.lru_cache(maxsize=16)
def _is_own_host(host: bytes, exposed: bool) -> bool:
    """A page can point its own name at 127.0.0.1, but the browser then sends that name as Host."""
    try:
        name = urlsplit("//" + host.decode()).hostname or ""
        return is_loopback(name) or (exposed and not ipaddress.ip_address(name).is_unspecified)
    except ValueError:
        return False


@functools.lru_cache(maxsize=256)
def _endpoint(method: bytes, target: bytes) -> Endpoint:
    path = path_of(target).decode(errors="replace")
    here = [
        e
        for e in ENDPOINTS
        if (path.startswith(e.path.partition("{")[0]) if "{" in e.path else path == e.path)
    ]
    for endpoint in here:
        if endpoint.method == method.decode().replace("HEAD", "GET"):
            return endpoint
    if here:
        raise InvalidRequest(f"{here[0].path} takes {' or '.join(e.method for e in here)}.", status=405)
    near = near_names(path, (endpoint.path for endpoint in ENDPOINTS))[:1]
    raise NotFound(f"There is no such path.{suggestion(near)} /openapi.json lists them all.", near=near)
