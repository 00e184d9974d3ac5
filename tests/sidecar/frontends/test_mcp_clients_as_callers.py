import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.sidecar.frontends.mcp.catalog import tool_name
from agent_reach.sidecar.protocols import jsonrpc
from agent_reach.sidecar.protocols.mcp import wire
from tests.harness.mcp_peer import connected
from tests.harness.waiting import wait_for

FIXED = ["find", "describe", "call"]
SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}, "any": True}, "required": ["id"]}


def ask(sidecar, method, params=None, query="", headers=None):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    return sidecar.http.post(f"/mcp{query}", json=message, headers=headers)


def use(sidecar, tool, **arguments):
    return ask(sidecar, "tools/call", {"name": tool, "arguments": arguments}).json()["result"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_namespace_is_listed_on_request_and_a_dead_agent_fails_nothing_else(pair, mode):
    pair.host("invoices", namespace="finance", capability={"effects": "read_only", "input_schema": SCHEMA})
    numbers = {"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}}
    pair.host("发票", namespace="finance/eu", capability={"input_schema": numbers})
    pair.host("dead", namespace="finance").stop()
    pair.host("elsewhere", namespace="financed")
    pair.policy(retry_policy={"max_attempts": 1})

    async with connected(pair.near, mode) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == FIXED
    async with connected(pair.near, mode, "?namespace=finance") as client:
        tools = {tool.title: tool for tool in (await client.list_tools()).tools[3:]}
        assert {title: tool.annotations.read_only_hint for title, tool in tools.items()} == {
            "dead/work": False,
            "invoices/work": True,
            "发票/work": False,
        }
        failed = await client.call_tool("dead__work", {})
        assert (failed.is_error, failed.structured_content["outcome"]) == (True, "not_started")
        assert (await client.call_tool("invoices__work", {"id": 2**53 + 1})).structured_content == {
            "id": 2**53 + 1
        }
        assert (await client.call_tool("invoices__work", {})).structured_content["code"] == "invalid_payload"
        listed = await client.call_tool(tools["发票/work"].name, {"payload": [1, 2]})
        assert json.loads(listed.content[0].text) == [1, 2]


def test_find_describe_and_call_lead_one_to_the_next(pair):
    refund = {"name": "refund", "description": "Refund a paid invoice", "input_schema": SCHEMA}
    pair.host("billing", capabilities=[refund])
    pair.host("weather", capability={"description": "Forecast tomorrow's weather in a city"})

    best, other = use(pair.near, "find", query="refund this paid invoice")["structuredContent"][
        "capabilities"
    ]
    assert (best["capability"], best["selected"], "selected" in other) == ("refund", True, False)
    names = {name: best[name] for name in ("agent", "capability", "namespace")}
    assert (
        use(pair.near, "describe", **names)["structuredContent"]["capabilities"][0]["input_schema"] == SCHEMA
    )
    assert use(pair.near, "call", **names, payload={"id": 7})["structuredContent"]["result"] == {"id": 7}

    slip = use(pair.near, "call", agent="billing", paylod={})
    assert (slip["isError"], "`payload`" in slip["structuredContent"]["detail"]) == (True, True)
    assert use(pair.near, "describe", agent="biling")["structuredContent"]["near"] == ["billing"]


def test_a_caller_is_shown_only_what_it_may_call(pair):
    offered = [{"name": name, "description": name} for name in ("granted", "private")]
    pair.host("books", namespace="finance", capabilities=offered)
    pair.policy(grants=[{"from": "support", "to": "finance", "capabilities": ["granted"]}])

    def look(call):
        handle = {"reach-context": call.headers["reach-context"]}
        listed = [
            [tool["name"] for tool in ask(pair.far, "tools/list", {}, view, handle).json()["result"]["tools"]]
            for view in ("?namespace=finance", "?agent=books")
        ]
        refused = ask(pair.far, "tools/call", {"name": "books__private"}, "?namespace=finance", handle)
        call.reply([*listed, refused.json()["error"]["code"]])

    pair.host("helper", look, namespace="support")
    assert len(ask(pair.far, "tools/list", query="?namespace=finance").json()["result"]["tools"]) == 5
    seen = pair.near.send(agent="helper").json()["result"]
    assert seen == [[*FIXED, "books__granted"], ["granted"], jsonrpc.INVALID_PARAMS]


def test_a_long_list_comes_in_pages(pair):
    pair.host("many", capabilities=[{"name": f"c{n:03}", "description": "One"} for n in range(501)])
    first = ask(pair.near, "tools/list", query="?agent=many").json()["result"]
    last = ask(pair.near, "tools/list", {"cursor": first["nextCursor"]}, "?agent=many").json()["result"]
    assert [tool["name"] for tool in first["tools"] + last["tools"]] == [f"c{n:03}" for n in range(501)]
    assert "nextCursor" not in last
    assert len(use(pair.near, "describe", agent="many")["structuredContent"]["capabilities"]) == 20


def test_a_cancel_stops_only_the_call_of_its_own_session(pair):
    release = threading.Event()
    agent = pair.host(
        "slow", lambda call: release.wait(20) and call.reply({}), capability={"effects": "read_only"}
    )
    sessions = [{"mcp-session-id": ask(pair.near, "initialize").headers["mcp-session-id"]} for _ in range(2)]
    with ThreadPoolExecutor() as threads:
        cancelled, kept = (
            threads.submit(ask, pair.near, "tools/call", {"name": "work"}, "?agent=slow", one)
            for one in sessions
        )
        wait_for(lambda: len(agent.requests) == 2)
        notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
        assert pair.near.http.post("/mcp", json=notice, headers=sessions[0]).status_code == 202
        assert cancelled.result().content == b""
        release.set()
        assert kept.result().json()["result"]["structuredContent"] == {}


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"{", jsonrpc.PARSE_ERROR),
        (b'"\xff"', jsonrpc.PARSE_ERROR),
        (b"[]", jsonrpc.INVALID_REQUEST),
        (b'{"jsonrpc":"2.0","id":1}', jsonrpc.INVALID_REQUEST),
        (b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":[]}', jsonrpc.INVALID_PARAMS),
        (
            b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"call","arguments":7}}',
            jsonrpc.INVALID_PARAMS,
        ),
        (b'{"jsonrpc":"2.0","id":1,"method":"prompts/list"}', jsonrpc.METHOD_NOT_FOUND),
    ],
)
def test_a_bad_message_gets_the_protocols_error(pair, body, code):
    assert pair.near.http.post("/mcp", content=body).json()["error"]["code"] == code


PARTS = st.lists(st.text("ab_-./é退 ", max_size=4) | st.just("a" * 40), min_size=1, max_size=3).map(tuple)


@settings(derandomize=True, deadline=None)
@given(st.sets(PARTS, max_size=30))
def test_tool_names_are_valid_and_never_clash(all_parts):
    all_parts |= {("a_", "b"), ("a", "_b"), ("a__b",), ("a", "b")}
    names = {tool_name(parts) for parts in all_parts}
    assert len(names) == len(all_parts)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)


@settings(derandomize=True, deadline=None)
@given(st.text() | st.just("=?base64?YQ==?="))
def test_any_text_survives_a_header(value):
    header = wire.as_header(value)
    assert re.fullmatch(rb"[ -~]*", header)
    assert wire.header_says(header, value)
    assert not wire.header_says(header, value + "x")
