"""Each way in which a program can ask its sidecar for another agent, or about one.

Each takes a caller and the names to ask for, and gives whether it was served and all that came back.
"""

import base64
import http.client
import json
from typing import NamedTuple

import grpc

from agent_reach.v1.gateway_pb2 import SendRequest
from agent_reach.v1.gateway_pb2_grpc import GatewayStub
from tests.system.tenancy.tenants import WORDS


class Answer(NamedTuple):
    served: bool
    text: str


def _answer(response):
    return Answer(response.is_success, response.text)


def _named(names):
    return {"agent": names.agent, "capability": names.capability}


def _post(path, request):
    return lambda caller, names: _answer(caller.request("POST", path, json=request(names)))


def _conversation(names):
    token = json.dumps([names.namespace, names.instance, names.capability, ""]).encode()
    return {"conversation": base64.urlsafe_b64encode(token).decode().rstrip("=")}


def _keyed(caller, names):
    """The owner has used this key, so its result is stored."""
    return _answer(caller.send({"Idempotency-Key": "january"}, **_named(names)))


def _call(caller, names):
    return _answer(caller.request("POST", f"/v1/call/{names.agent}/{names.capability}", json={}))


def _route_by_words(caller, _):
    response = caller.request("POST", "/v1/route", json={"query": WORDS})
    return Answer(response.is_success and bool(response.json()["selected"]), response.text)


def _task(caller, names):
    response = caller.request("POST", "/v1/tasks", json=_named(names))
    if response.is_success:
        response = caller.request("GET", f"/v1/tasks/{response.json()['id']}?wait=20s")
    return Answer(response.is_success and response.json()["status"] == "succeeded", response.text)


def _proxy(path):
    def ask(caller, names):
        proxy = http.client.HTTPConnection(caller.sidecar.url.removeprefix("http://"), timeout=30)
        proxy.request("POST", f"http://{names.agent}.reach/{path(names)}", b"{}", caller.headers)
        with proxy.getresponse() as response:
            answer = Answer(response.status == 200, response.read().decode())
        proxy.close()
        return answer

    return ask


def _grpc(method):
    def ask(caller, names):
        metadata = [(name.lower(), value) for name, value in caller.headers.items()]
        with grpc.insecure_channel(
            caller.sidecar.addresses["grpc"], [("grpc.enable_http_proxy", 0)]
        ) as channel:
            try:
                call = getattr(GatewayStub(channel), method)
                reply = call(SendRequest(**_named(names)), metadata=metadata, timeout=30)
                return Answer(True, str(list(reply) if method == "SendStream" else reply))
            except grpc.RpcError as error:
                return Answer(False, f"{error.details()} {error.trailing_metadata()}")

    return ask


def _json_rpc(caller, path, method, params):
    response = caller.request(
        "POST", path, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    )
    result = response.json().get("result")
    return Answer(bool(result) and not result.get("isError"), response.text)


def _a2a(caller, names):
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"data": {}}]}
    params = {"message": message, "metadata": {"capability": names.capability}}
    return _json_rpc(caller, f"/a2a/{names.namespace}/{names.agent}", "SendMessage", params)


def _a2a_card(caller, names):
    return _answer(caller.request("GET", f"/a2a/{names.agent}/.well-known/agent-card.json"))


def _mcp_tool(tool):
    return lambda caller, names: _json_rpc(
        caller, "/mcp", "tools/call", {"name": tool, "arguments": _named(names)}
    )


def _mcp_own_tool(caller, names):
    tool = {"name": f"{names.agent}__{names.capability}"}
    return _json_rpc(caller, f"/mcp?namespace={names.namespace}", "tools/call", tool)


def _mcp_list(caller, names):
    served, text = _json_rpc(caller, f"/mcp?namespace={names.namespace}", "tools/list", {})
    return Answer(served and "__" in text, text)


def _mcp_find(caller, _):
    served, text = _json_rpc(caller, "/mcp", "tools/call", {"name": "find", "arguments": {"query": WORDS}})
    return Answer(served and "selected" in text, text)


def _listing(path, field):
    def ask(caller, names):
        response = caller.request("GET", path.format(**names._asdict()))
        entries = response.json().get(field, [])
        return Answer(any("support" not in json.dumps(entry) for entry in entries), response.text)

    return ask


# By the endpoint or RPC that each goes through, and then how.
WAYS_IN = {
    ("POST /v1/send", "name"): _post("/v1/send", _named),
    ("POST /v1/send", "namespace"): _post("/v1/send", lambda n: _named(n) | {"namespace": n.namespace}),
    ("POST /v1/send", "capability"): _post("/v1/send", lambda n: {"capability": n.capability}),
    ("POST /v1/send", "instance id"): _post("/v1/send", lambda n: _named(n) | {"agent": n.instance}),
    ("POST /v1/send", "conversation"): _post("/v1/send", _conversation),
    ("POST /v1/send", "words"): _post("/v1/send", lambda _: {"query": WORDS}),
    ("POST /v1/send", "stored result"): _keyed,
    ("POST /v1/call/{agent}/{capability}", "name"): _call,
    ("POST /v1/route", "name"): _post("/v1/route", _named),
    ("POST /v1/route", "cached words"): _route_by_words,
    ("POST /v1/tasks", "name"): _task,
    ("proxy", "capability"): _proxy(lambda names: names.capability),
    ("proxy", "any path"): _proxy(lambda _: "admin"),
    ("Gateway.Send", "name"): _grpc("Send"),
    ("Gateway.SendStream", "name"): _grpc("SendStream"),
    ("Gateway.Route", "name"): _grpc("Route"),
    ("POST /a2a/{agent}", "message"): _a2a,
    ("GET /a2a/{agent}/.well-known/agent-card.json", "name"): _a2a_card,
    ("POST /mcp", "call"): _mcp_tool("call"),
    ("POST /mcp", "describe"): _mcp_tool("describe"),
    ("POST /mcp", "find"): _mcp_find,
    ("POST /mcp", "own tool"): _mcp_own_tool,
    ("POST /mcp", "list"): _mcp_list,
    ("GET /v1/agents", "all"): _listing("/v1/agents", "agents"),
    ("GET /v1/agents", "instance id"): _listing("/v1/agents?agent_id={instance}", "agents"),
    ("GET /v1/feedback", "all"): _listing("/v1/feedback", "feedback"),
    ("POST /v1/feedback", "capability"): _post(
        "/v1/feedback", lambda n: {"query": "x", "capability": n.capability}
    ),
}
