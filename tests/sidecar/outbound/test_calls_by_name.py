import collections
import re
import threading
from urllib.parse import unquote

import pytest

from tests.harness.problems import problem

AWKWARD = (
    '{"id": 9007199254740993, "big":123456789012345678901234567890,"x":1.10,"名":"\\u00e9 عربى 🙂"}'.encode()
)


@pytest.mark.parametrize("caller", ["near", "far"])
def test_payload_and_result_arrive_byte_for_byte(pair, caller):
    agent = pair.host("回声", capability={"input_schema": {"type": "object"}})
    body = '{"agent":"回声","payload":'.encode() + AWKWARD + b"}"
    response = getattr(pair, caller).http.post("/v1/send", content=body)
    assert agent.requests[0].body == AWKWARD
    assert AWKWARD in response.content
    reply = response.json()
    assert (reply["agent"], reply["capability"], reply["replayed"]) == ("回声", "work", False)
    assert reply["instance"] == agent.document["agent_id"]
    assert "score" not in reply


def test_the_agent_gets_headers_that_the_caller_cannot_forge(pair):
    agent = pair.host("a", capabilities=[{"name": "查 询/x", "description": "Look up"}])
    trace = "0af7651916cd43dd8448eb211c80319c"
    forged = {
        "Reach-Caller": "boss",
        "Reach-Capability": "x",
        "traceparent": f"00-{trace}-b7ad6b7169203331-00",
    }
    reply = pair.near.send(forged, target_capability="查 询/x", query="where?", timeout=7).json()
    (seen,) = agent.requests
    assert (seen.path, seen.body) == ("/invoke", b'{"query":"where?"}')
    assert (unquote(seen.headers["Reach-Capability"]), seen.headers["Reach-Caller"]) == ("查 询/x", "default")
    assert seen.headers["Idempotency-Key"] == reply["message_id"]
    assert seen.headers["baggage"] == f"reach-context={seen.headers['Reach-Context']}"
    assert 0 < int(seen.headers["Reach-Timeout-Ms"]) <= 7000
    assert re.fullmatch(f"00-{trace}-[0-9a-f]{{16}}-00", seen.headers["traceparent"])
    assert reply["trace_id"] == trace


def test_call_passes_body_status_and_content_type_through(pair):
    pair.host("raw", lambda call: call.reply(call.body[::-1], 418, "image/x-odd"))
    response = pair.near.http.post("/v1/call/raw/work", content=bytes(range(256)))
    assert (response.status_code, response.headers["content-type"]) == (418, "image/x-odd")
    assert response.content == bytes(range(256))[::-1]


def test_a_body_at_the_limit_crosses_the_link(pair):
    pair.host("bulk")
    body = bytes(range(256)) * (16 * 4096)
    assert pair.near.http.post("/v1/call/bulk/work", content=body).content == body


@pytest.mark.parametrize(
    ("body", "content_type", "result"),
    [
        ("你好".encode(), "text/plain", "你好"),
        ("你好".encode("gbk"), "text/plain; charset=GBK", "你好"),
        (b"\xef\xbb\xbf[1]", "application/json", [1]),
        (b"", "application/json", None),
    ],
)
def test_a_result_is_json_or_text(pair, body, content_type, result):
    pair.host("a", lambda call: call.reply(body, content_type=content_type))
    assert pair.near.send(agent="a").json()["result"] == result


def test_broken_json_from_an_agent_cannot_corrupt_the_envelope(pair):
    pair.host("a", lambda call: call.reply(b'1,"agent":"someone else"'))
    assert problem(pair.near.send(agent="a"), 502, "invalid_response", "finished")["raw"].startswith("1,")


def test_an_agents_error_keeps_its_status_and_reply(pair):
    agent = pair.host("a", lambda call: call.reply({"why": "no such invoice"}, 404))
    assert problem(pair.near.send(agent="a"), 404, "agent_error", "finished")["reply"] == {
        "why": "no such invoice"
    }
    assert len(agent.requests) == 1


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ({"usage": {"input_tokens": 128, "output_tokens": 42}}, {}),
        ({"usage": {"prompt_tokens": 128, "completion_tokens": 42, "total_tokens": 170}}, {}),
        ({"usage": "take twice a day"}, {"Reach-Usage": "in=128, out=42"}),
    ],
)
def test_usage_is_read_in_each_form(pair, body, headers):
    pair.host("a", lambda call: call.reply(body, headers=headers))
    assert pair.near.send(agent="a").json()["usage"] == {"input_tokens": 128, "output_tokens": 42}


def test_a_payload_is_checked_before_the_agent_sees_it(pair):
    lines = {"type": "array", "items": {"type": "object", "required": ["sku"]}}
    agent = pair.host(
        "a", capability={"input_schema": "order"}, schemas={"order": {"properties": {"lines": lines}}}
    )
    refused = pair.near.send(agent="a", payload={"lines": [{"sku": 1}, {}]})
    assert problem(refused, 422, "invalid_payload")["field"] == "lines.1.sku"
    problem(pair.near.http.post("/v1/call/a/work", content=b"{not json"), 422, "invalid_payload")
    assert agent.requests == []


def test_a_result_is_checked_against_the_output_schema(pair):
    pair.host("a", capability={"output_schema": {"required": ["total"]}})
    assert pair.near.send(agent="a", payload={"total": 1}).status_code == 200
    assert problem(pair.near.send(agent="a"), 502, "invalid_response", "finished")["field"] == "total"


def test_during_an_upgrade_a_payload_goes_to_a_replica_that_accepts_it(pair):
    pair.host("a", version="1", capability={"input_schema": {"required": ["old"]}})
    new = pair.host("a", version="2", capability={"input_schema": {"required": ["new"]}})
    assert {pair.near.send(agent="a", payload={"new": 1}).status_code for _ in range(20)} == {200}
    assert len(new.requests) == 20


def test_weights_share_out_the_calls(pair):
    for agent_id, weight in {"x": 10, "y": 10, "z": 20}.items():
        pair.host("a", agent_id=agent_id, weight=weight)
    counts = collections.Counter(pair.near.send(agent="a").json()["instance"] for _ in range(1200))
    assert [counts[agent_id] / 1200 for agent_id in "xyz"] == pytest.approx([0.25, 0.25, 0.5], abs=0.07)
    assert {pair.near.send(agent="y").json()["instance"] for _ in range(10)} == {"y"}


def test_unknown_names_come_with_near_ones(pair):
    pair.host("invoice_agent")
    assert problem(pair.near.send(agent="invoce_agent"), 404, "not_found")["near"] == ["invoice_agent"]
    assert problem(pair.near.send(agent="invoice_agent", capability="wrok"), 404, "not_found")["near"] == [
        "work"
    ]
    assert problem(pair.near.send(capability="works"), 404, "not_found")["near"] == ["work"]


def test_a_name_is_looked_up_at_home_first_and_is_never_guessed(pair):
    pair.host("a", namespace="finance/eu", agent_id="eu")
    assert pair.near.send(agent="a").json()["instance"] == "eu"
    pair.host("a", namespace="finance/us", agent_id="us")
    problem(pair.near.send(agent="a"), 409, "ambiguous_route")
    assert pair.near.send(agent="a", namespace="finance/us").json()["instance"] == "us"
    pair.host("a", agent_id="home")
    assert pair.near.send(agent="a").json()["instance"] == "home"


def test_an_agent_with_several_capabilities_needs_one_named(pair):
    pair.host("a", capabilities=[{"name": name, "description": name} for name in ("one", "two")])
    assert len(problem(pair.near.send(agent="a"), 409, "ambiguous_route")["candidates"]) == 2


def test_a_capability_goes_to_the_better_of_its_agents(pair):
    pair.host("plain")
    pair.host("preferred", capability={"priority": 1})
    assert pair.near.send(capability="work").json()["agent"] == "preferred"
    pair.host("proven", quality_score=1)
    decision = pair.far.http.post("/v1/route", json={"capability": "work"}).json()
    assert [candidate["agent"] for candidate in decision["candidates"]] == ["proven", "preferred", "plain"]


@pytest.mark.parametrize(
    ("policy", "capability", "request_timeout", "limit"),
    [
        ({"process": "100ms"}, {}, None, "process"),
        ({}, {"timeout": "100ms"}, None, "process"),
        ({"process": "1h"}, {}, 0.1, "timeout"),
        ({"chain_total": "100ms"}, {}, 60, "chain_total"),
    ],
)
def test_a_timeout_names_the_limit_that_fired(pair, policy, capability, request_timeout, limit):
    release = threading.Event()
    pair.policy(timeout=policy)
    pair.host("slow", lambda call: release.wait(), capability=capability)
    late = pair.near.send(agent="slow", timeout=request_timeout)
    release.set()
    assert problem(late, 504, "deadline_exceeded", "unknown")["limit"] == limit
