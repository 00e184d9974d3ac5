"""/a2a/{agent}: any agent as an A2A agent, in 1.0 and 0.3."""

from __future__ import annotations

from typing import Literal, TypeVar
from urllib.parse import quote, unquote

import msgspec

from agent_reach.errors import ReachError
from agent_reach.http.message import Headers, Request, Response, is_json
from agent_reach.model.limits import check_json_depth
from agent_reach.model.text import to_text
from agent_reach.sidecar.context.caller import Caller, CallOptions
from agent_reach.sidecar.frontends.a2a import relayed, translated
from agent_reach.sidecar.frontends.a2a.card import card_for
from agent_reach.sidecar.frontends.a2a.ids import IdCipher
from agent_reach.sidecar.frontends.a2a.request import A2aRequest
from agent_reach.sidecar.frontends.interface import Mesh
from agent_reach.sidecar.frontends.parsing import check_uncompressed, path_of
from agent_reach.sidecar.protocols import jsonrpc
from agent_reach.sidecar.protocols.a2a import legacy, redaction, rpc, wire
from agent_reach.sidecar.protocols.a2a.rpc import Refusal
from agent_reach.sidecar.protocols.a2a.wire import SendParams, TaskParams, Version
from agent_reach.sidecar.routing.target import Target

T = TypeVar("T")

_FROM_LEGACY = {old: new for new, old in legacy.METHODS.items()}
_WRAPPING = 5  # the levels around a part's data


class _Request(msgspec.Struct):
    jsonrpc: Literal["2.0"]
    method: str
    id: str | int
    params: msgspec.Raw = msgspec.Raw(b"{}")


class _Identified(msgspec.Struct):
    id: str | int | None = None


async def card(mesh: Mesh, http: Request) -> Response:
    caller, address = mesh.callers.identify(http.headers), _address(http.target)
    for path in wire.CARD_PATHS:
        address = address.removesuffix(path)
    url = f"http://{http.headers.get(b'host', b'localhost').decode('latin-1')}/a2a/{quote(address)}"
    only_new = http.headers.get(b"a2a-version", b"").startswith(b"1")
    targets = _targets(mesh, caller, address)
    return Response(200, wire.encode(card_for(targets, url, with_legacy=not only_new)))


async def call(mesh: Mesh, http: Request) -> Response:
    """Every error is a JSON-RPC error with status 200, as that is the only kind that clients read."""
    responder = rpc.Responder()
    try:
        request = _read_request(http, responder)
        responder.version = _version(http.headers, request.method)
        method = _method(request.method, responder.version)
        caller, sends = mesh.callers.identify(http.headers), method in (wire.SEND, wire.STREAM)
        # Only a message starts work, so only a message has a key.
        with caller if sends else msgspec.structs.replace(caller, idempotency_key="") as caller:
            options = CallOptions(wants_stream=method in (wire.STREAM, wire.SUBSCRIBE))
            targets = _targets(mesh, caller, _address(http.target))
            ids = IdCipher(mesh.folder, caller.namespace, targets[0].qualified_name)
            incoming = A2aRequest(mesh, caller, options, http.headers, targets, ids, responder)
            speaks_a2a = targets[0].speaks_a2a
            send = relayed.send if speaks_a2a else translated.send
            about_task = relayed.about_task if speaks_a2a else translated.about_task
            if sends:
                return await send(incoming, method, _send_params(request, targets))
            return await about_task(incoming, method, _params(request, TaskParams))
    except (Refusal, ReachError) as error:
        return Response(200, responder.error(error))


def _address(target: bytes) -> str:
    return unquote(path_of(target, b"/a2a/")).rstrip("/")


def _targets(mesh: Mesh, caller: Caller, address: str) -> list[Target]:
    """`address` is AGENT or NAMESPACE/AGENT."""
    namespace, _, name = address.rpartition("/")
    return mesh.lookup.find(caller.namespace, namespace or None, name or "/", None)


def _read_request(http: Request, responder: rpc.Responder) -> _Request:
    check_uncompressed(http.headers)
    check_json_depth(http.body, wrapping=_WRAPPING)
    if not is_json(http.headers.get(b"content-type", b"/json")):
        raise Refusal(rpc.WRONG_CONTENT_TYPE, "Send the request with Content-Type: application/json.")
    try:
        text = to_text(http.body)
        responder.id = msgspec.json.decode(text, type=_Identified).id
        return msgspec.json.decode(text, type=_Request)
    except msgspec.ValidationError as error:
        raise Refusal(jsonrpc.INVALID_REQUEST, f"This is not one JSON-RPC 2.0 request: {error}.") from None
    except ValueError as error:
        raise Refusal(jsonrpc.PARSE_ERROR, f"The body is not JSON: {error}.") from None


def _version(headers: Headers, method: str) -> Version:
    """No header means 0.3, unless the method's name can only be 1.0."""
    match headers.get(b"a2a-version", b"").strip().split(b".")[:2]:
        case [b"1", b"0"]:
            return "1.0"
        case [b"0", b"3"]:
            return "0.3"
        case [b""]:
            return "1.0" if method[:1].isupper() else "0.3"
    raise Refusal(rpc.WRONG_VERSION, "A2A-Version must be 1.0 or 0.3.")


def _method(name: str, version: Version) -> str:
    if name in (legacy.METHODS if version == "1.0" else _FROM_LEGACY):
        return _FROM_LEGACY.get(name, name)
    if "ushNotificationConfig" in name:
        raise _no_push()
    if name in ("GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"):
        code = rpc.UNSUPPORTED if version == "1.0" else rpc.NO_EXTENDED_CARD
        raise Refusal(code, "There is no extended card. The public one has all that you may call.")
    if name == "ListTasks":
        raise Refusal(rpc.UNSUPPORTED, "The mesh keeps no list of tasks. Keep their ids, and use GetTask.")
    known = ", ".join(legacy.METHODS if version == "1.0" else _FROM_LEGACY)
    raise Refusal(jsonrpc.METHOD_NOT_FOUND, f"A2A {version} has no such method. Use one of: {known}.")


def _params(request: _Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(request.params, type=kind)
    except ValueError as error:
        raise Refusal(jsonrpc.INVALID_PARAMS, f"`params` is not valid: {error}.") from None


def _send_params(request: _Request, targets: list[Target]) -> SendParams:
    params = _params(request, SendParams)
    asked = params.configuration
    if asked and (asked.task_push_notification_config or asked.push_notification_config):
        raise _no_push()
    if not params.message.parts:
        raise Refusal(jsonrpc.INVALID_PARAMS, "The message has no parts. Give it some text or data.")
    # The capability may not have been chosen yet.
    if paths := tuple({path for one in targets for path in one.payload_redactions}):
        redaction.redact_request(params, paths)
    return params


def _no_push() -> Refusal:
    return Refusal(rpc.NO_PUSH, "The mesh sends no push notifications. Use a stream, or GetTask.")
