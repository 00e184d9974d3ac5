"""Each way in takes what is at a limit, names the limit of what is past it, and goes on serving."""

import grpc
import httpx
import pytest

from agent_reach.model.limits import MAX_BODY, MAX_HEADERS, MAX_JSON_DEPTH
from agent_reach.v1.gateway_pb2 import SendRequest
from agent_reach.v1.gateway_pb2_grpc import GatewayStub

JSON = {"content-type": "application/json"}
REQUEST = '{"agent": "a", "capability": "work", "payload": %s}'
RPC = '{"jsonrpc": "2.0", "id": 1, "method": "%s", "params": %s}'
MESSAGE = '{"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"data": %s}]}}'


def posted_to(path, template="%s"):
    def post(sidecar, payload, headers):
        return sidecar.http.post(path, content=template % payload, headers=JSON | headers).text

    return post


def proxied(sidecar, payload, headers):
    with httpx.Client(proxy=sidecar.url, timeout=60, verify=False) as client:
        return client.post("http://a.reach/work", content=payload, headers=JSON | headers).text


def over_grpc(sidecar, payload, headers):
    with grpc.insecure_channel(sidecar.addresses["grpc"], [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            request = SendRequest(agent="a", payload=payload)
            return GatewayStub(channel).Send(request, metadata=tuple(headers.items())).result
        except grpc.RpcError as error:
            return error.details()


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


WAYS = {
    "send": posted_to("/v1/send", REQUEST),
    "call": posted_to("/v1/call/a/work"),
    "proxy": proxied,
    "grpc": over_grpc,
    "a2a": posted_to("/a2a/a", RPC % ("SendMessage", MESSAGE)),
    "mcp": posted_to("/mcp", RPC % ("tools/call", f'{{"name": "call", "arguments": {REQUEST}}}')),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_call(pair, way):
    agent = pair.host("a", lambda call: call.reply({"took": "all of it"}))

    def answer(payload, **headers):
        return WAYS[way](pair.near, payload, headers)

    assert "16 MiB" in answer('{"a": "%s"}' % ("x" * MAX_BODY))
    assert "limit of 128" in answer(nested(MAX_JSON_DEPTH + 1))
    assert "limit of 128" in answer(nested(100_000))
    assert ("metadata size" if way == "grpc" else "64 KiB") in answer("{}", padding="x" * 2 * MAX_HEADERS)
    assert agent.requests == []
    assert "all of it" in answer(nested(MAX_JSON_DEPTH), padding="x" * (MAX_HEADERS - 2000))
    assert "all of it" in answer('{"a": "%s"}' % ("x" * (MAX_BODY - 1000)))


@pytest.mark.parametrize(
    ("method", "path"),
    [("PUT", "/v1/agents"), ("POST", "/v1/feedback"), ("POST", "/v1/route"), ("POST", "/v1/tasks")],
)
def test_a_document(pair, method, path):
    for body, limit in ((" " * (MAX_BODY + 1), "16 MiB"), (nested(100_000), "limit of 128")):
        refused = pair.near.http.request(method, path, content=body)
        assert (refused.status_code, limit in refused.json()["detail"]) == (413, True)


def test_too_long_a_list_of_feedback_is_refused_whole(pair):
    refused = pair.near.http.post("/v1/feedback", json=[{"query": "q", "capability": None}] * 30_000)
    assert (refused.status_code, "20,000 labels" in refused.json()["detail"]) == (413, True)
    assert pair.near.http.get("/v1/feedback").json() == {"feedback": []}


def test_an_agent_of_too_many_values_is_refused(pair):
    agent = {"name": "a", "endpoint": "http://127.0.0.1:1/", "schemas": {"s": {"enum": [0] * 1_000_000}}}
    refused = pair.near.http.put("/v1/agents", json=agent)
    assert (refused.status_code, "1,000,000 values" in refused.json()["detail"]) == (413, True)


@pytest.mark.parametrize(
    ("depth", "capability"),
    [(100_000, {}), (100_000, {"output_schema": {"type": "object"}}), (300, {"output_schema": {"const": 1}})],
)
def test_a_reply_too_deep_to_read_names_the_limit(pair, depth, capability):
    pair.host("a", lambda call: call.reply(nested(depth).encode()), capability=capability)
    refused = pair.near.send(agent="a").json()
    assert (refused["code"], "depth limit of 128" in refused["detail"]) == ("invalid_response", True)
