"""HTTP_PROXY: an unchanged client reaches an agent at http://AGENT.reach/, and other hosts as before."""

from __future__ import annotations

import contextlib
from urllib.parse import SplitResult, unquote, urlsplit

from agent_reach._servers.daemon.address import Address
from agent_reach.errors import Forbidden, InvalidRequest, NotFound, Unavailable
from agent_reach.http.message import FORM, JSON, Request, Response, header_lines, is_json
from agent_reach.http.tunnel import open_tunnel
from agent_reach.model.call import ReachRequest
from agent_reach.model.limits import check_json_depth
from agent_reach.sidecar.context.caller import Caller, CallOptions
from agent_reach.sidecar.frontends.interface import Mesh
from agent_reach.sidecar.frontends.parsing import accepts_stream, check_uncompressed, timeout_in
from agent_reach.sidecar.frontends.proxy_query import with_query
from agent_reach.sidecar.frontends.responses import untouched
from agent_reach.sidecar.link.messages import Proxied
from agent_reach.sidecar.link.proxied import HOP_BY_HOP, end_to_end
from agent_reach.sidecar.payload.redact import redact_body
from agent_reach.sidecar.routing.target import Target

_SUFFIX = ".reach"
_CONNECT_SECONDS = 10


def is_for_an_agent(http: Request) -> bool:
    return (_url(http).hostname or "").rstrip(".").endswith(_SUFFIX)


async def to_agent(mesh: Mesh, http: Request) -> Response:
    url, headers = _url(http), http.headers
    if http.method == b"CONNECT" or url.scheme != "http":
        raise InvalidRequest(f"Use http://{url.hostname}/. The mesh encrypts the call itself.")
    if b"origin" in headers or b"sec-fetch-site" in headers:
        raise Forbidden("A web page may not call agents through the sidecar.")
    with mesh.callers.identify(headers) as caller:
        check_uncompressed(headers)
        body, content_type = http.body, headers.get(b"content-type", b"")
        if is_json(content_type):
            check_json_depth(http.body)
        namespace, asked = (
            unquote(headers.get(name, b"")) for name in (b"reach-namespace", b"reach-capability")
        )
        targets = _agent_at(mesh, caller, url.hostname or "", namespace or None)
        target = _capability(mesh, caller, targets, http.method, url, asked)
        proxied = None
        if _takes_any_request(mesh, caller, target):
            query = url.query.encode("latin-1")
            if target.payload_redactions:
                query = redact_body(query, FORM, target.payload_redactions)[0]
            path = (url.path or "/").encode("latin-1") + (b"?" + query if query else b"")
            proxied = Proxied(http.method, path, end_to_end(headers))
        else:
            _check_method(http.method, target)
            if url.query:
                body, content_type = with_query(body, url.query, target), JSON
        options = CallOptions(
            wants_stream=accepts_stream(headers), untouched=True, target=target, proxied=proxied
        )
        request = ReachRequest(
            agent=target.agent,
            capability=target.capability,
            namespace=target.namespace,
            timeout=timeout_in(headers),
        )
        return untouched(await mesh.outbound.call(caller, options, request, content_type, body))


async def to_other_host(http: Request) -> Response:
    """Bytes are piped, so that a download of any size passes."""
    url, connect = _url(http), http.method == b"CONNECT"
    if not connect and url.scheme != "http":
        raise InvalidRequest("A proxy takes http:// URLs, and CONNECT for anything else.")
    address, first = Address(url.hostname or "", url.port or 80), b""
    if not connect:
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        kept = [(name, value) for name, value in http.headers.items() if name not in HOP_BY_HOP]
        kept += [(b"content-length", b"%d" % len(http.body))] if http.body or http.method != b"GET" else []
        lines = header_lines([*kept, (b"connection", b"close")])
        first = b"%b %b HTTP/1.1\r\n%b\r\n%b" % (http.method, target.encode("latin-1"), lines, http.body)
    try:
        return Response(200, tunnel=await open_tunnel(*address, request=first, timeout=_CONNECT_SECONDS))
    except (OSError, UnicodeError) as error:
        raise Unavailable(f"Cannot connect to {address} ({str(error) or 'timed out'}).", status=502) from None


def _url(http: Request) -> SplitResult:
    with contextlib.suppress(ValueError):
        url = urlsplit("//" * (http.method == b"CONNECT") + http.target.decode("latin-1"))
        if url.hostname and url.port != 0:
            return url
    raise InvalidRequest("The request's target is neither a path nor a URL.")


def _agent_at(mesh: Mesh, caller: Caller, host: str, namespace: str | None) -> list[Target]:
    """A host name loses its case on the way, and other scripts become punycode or percent escapes."""
    name = unquote(host.rstrip(".").removesuffix(_SUFFIX).encode("latin-1"))
    with contextlib.suppress(UnicodeError):
        name = name.encode("ascii").decode("idna")
    if namespace is None:
        name = mesh.lookup.own_spelling(caller.namespace, name)
    try:
        return mesh.lookup.find(caller.namespace, namespace, name, None)
    except NotFound as error:
        for near in error.extra["near"]:
            if near.casefold() == name.casefold():
                return mesh.lookup.find(caller.namespace, namespace, near, None)
        raise


def _capability(
    mesh: Mesh, caller: Caller, targets: list[Target], method: bytes, url: SplitResult, asked: str
) -> Target:
    """The capability that the request names. Any other path is the agent's own, and unsafe."""
    first, by_path = targets[0], unquote(url.path.encode("latin-1")).strip("/")
    if asked:
        return mesh.lookup.find(caller.namespace, first.namespace, first.agent, asked)[0]
    any_request = _takes_any_request(mesh, caller, first)
    if method == b"POST" or not any_request:
        for target in targets:
            if target.capability == by_path:
                return target
        if len(targets) == 1 and by_path in ("", urlsplit(first.instances[0].agent.endpoint).path.strip("/")):
            return first
    if any_request:
        return mesh.table.target(mesh.table.by_name[first.agent][first.namespace], "")
    names = [target.capability for target in targets[:20]]
    raise NotFound(f"`{first.agent}` is reached at /CAPABILITY, and has: {', '.join(names)}.", near=names[:3])


def _check_method(method: bytes, target: Target) -> None:
    """Clients send GET, HEAD and OPTIONS freely, and the method does not reach this agent."""
    read_only = target.declared and all(one.effects == "read_only" for one in target.declared)
    if method != b"POST" and not read_only:
        raise InvalidRequest(f"`{target}` is not `read_only`, so it takes only POST.", status=405)


def _takes_any_request(mesh: Mesh, caller: Caller, target: Target) -> bool:
    """A grant of some capabilities does not open the agent's other paths."""
    over_http = all(instance.agent.endpoint.lower().startswith("http") for instance in target.instances)
    templated = any(instance.templated for instance in target.instances)
    return over_http and not templated and mesh.table.policy.allows(caller.namespace, target.namespace, "")
