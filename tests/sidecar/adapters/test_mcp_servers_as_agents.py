import asyncio
import json
from typing import Annotated
from urllib.parse import urlsplit

import pytest
from mcp.server.lowlevel import NotificationOptions
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

from tests.harness.mcp_peer import handshake_only, server_for, serving
from tests.harness.waiting import until
from tests.sidecar.matrix.work import Work

IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}


def send(pair, capability, **payload):
    return asyncio.to_thread(
        lambda: pair.near.send(agent="peer", capability=capability, payload=payload).json()
    )


async def register(pair, endpoint, **document):
    await asyncio.to_thread(pair.far.register, name="peer", endpoint=endpoint, **document)
    await asyncio.to_thread(pair.near.wait_for_agent, "peer")


def scripted(pair, on_call, pages=None):
    """A stateless server that says what no SDK would let it say."""
    pages = pages or {None: {"tools": [{"name": "work"}]}}

    def behave(call):
        asked = call.json()
        if asked["method"] == "server/discover":
            answer = {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}}
        elif asked["method"] == "tools/list":
            answer = {"result": pages[asked["params"].get("cursor")]}
        else:
            answer = on_call(call)
        if answer:
            call.reply({"jsonrpc": "2.0", "id": asked["id"], **answer})

    agent = pair.serve(behave)
    document = pair.far.register(name="peer", endpoint=f"mcp+{agent.endpoint}")
    pair.near.wait_for_agent("peer")
    return agent, document


def calls_to(agent):
    return sum(seen.headers["mcp-method"] == "tools/call" for seen in agent.requests)


def test_every_page_is_read_and_an_odd_tool_loses_no_other(pair):
    deep = {}
    for _ in range(126):
        deep = {"not": deep}
    first = [
        {"name": "look", "description": "Looks", "annotations": {"readOnlyHint": True}},
        {"name": "set", "title": "Sets", "annotations": {"idempotentHint": True, "readOnlyHint": "no"}},
        *({"name": " spaced"}, {"name": 7}, "a string", {"name": "deep", "inputSchema": deep}),
    ]
    second = [{"name": "look"}, {"name": "退款", "inputSchema": {"type": "nonsense"}}]
    pages = {None: {"tools": first, "nextCursor": "2"}, "2": {"tools": second, "nextCursor": "2"}}
    _, document = scripted(pair, None, pages)
    assert [(c["name"], c["description"], c["effects"]) for c in document["capabilities"]] == [
        ("look", "Looks", "read_only"),
        ("set", "Sets", "idempotent"),
        ("退款", "退款", "unsafe"),
    ]


def test_what_each_kind_of_answer_becomes(pair):
    agent, _ = scripted(pair, lambda call: call.json()["params"]["arguments"])
    words = [{"type": "text", "text": "007"}]
    cases = [
        (
            {"result": {"content": words, "structuredContent": {"id": 2**53 + 1}}},
            {"result": {"id": 2**53 + 1}},
        ),
        ({"result": {"content": words}}, {"result": "007"}),
        ({"result": {"content": [*words, IMAGE]}}, {"result": [*words, IMAGE]}),
        (
            {"result": {"content": words, "isError": True}},
            {"code": "agent_error", "status": 422, "reply": "007"},
        ),
        (
            {"error": {"code": -32602, "message": "no"}},
            {"status": 400, "reply": {"code": -32602, "message": "no"}},
        ),
        ({"error": {"code": -32603, "message": "no"}}, {"status": 500, "outcome": "finished"}),
        ({"result": {"resultType": "input_required"}}, {"code": "invalid_response", "outcome": "unknown"}),
        ({"result": {"content": "words"}}, {"code": "invalid_response"}),
        ({"id": "another", "result": {}}, {"code": "outcome_unknown"}),
    ]
    for answer, expected in cases:
        assert pair.near.send(agent="peer", payload=answer).json().items() >= expected.items()
    for payload in (b"[1]", b'{}, "name": "other"', b'{"a": "\xff"}'):
        problem = pair.near.http.post("/v1/call/peer/work", content=payload).json()
        assert (problem["code"], problem["outcome"]) == ("invalid_payload", "not_started")
    assert calls_to(agent) == len(cases)


@pytest.mark.parametrize("failing", ["hang_up", "start_stream"])
def test_a_call_whose_answer_is_lost_is_not_sent_again(pair, failing):
    agent, _ = scripted(pair, lambda call: getattr(call, failing)())
    assert pair.near.send(agent="peer").json()["code"] == "outcome_unknown"
    assert calls_to(agent) == 1


def test_what_is_no_mcp_server_is_refused(pair):
    endpoint = f"mcp+{pair.serve(lambda call: call.reply(b'<p>', 404, 'text/html')).endpoint}"
    problem = pair.far.http.put("/v1/agents", json={"name": "peer", "endpoint": endpoint}).json()
    assert (problem["code"], "status 404" in problem["detail"]) == ("unreachable", True)


@pytest.mark.parametrize(
    ("status", "code", "sent"), [(404, -32600, 2), (400, -32000, 2), (400, -32700, 1), (500, -32603, 1)]
)
def test_only_a_call_that_was_refused_for_its_session_is_sent_again(pair, status, code, sent):
    calls = []

    def behave(call):
        asked = call.json()
        results = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}},
            "tools/list": {"tools": [{"name": "work"}]},
        }
        if asked["method"] == "tools/call":
            calls.append(call.headers["mcp-session-id"])
            if len(calls) == 1:
                return call.reply({"jsonrpc": "2.0", "id": None, "error": {"code": code}}, status)
        answer = {"jsonrpc": "2.0", "id": asked.get("id"), "result": results.get(asked["method"], {})}
        return call.reply(answer, headers={"mcp-session-id": f"after-{len(calls)}"})

    agent = pair.serve(lambda call: behave(call) if call.body else call.reply({}))
    pair.far.register(name="peer", endpoint=f"mcp+{agent.endpoint}")
    assert pair.far.send(agent="peer").status_code == (200 if sent == 2 else status)
    assert calls == ["after-0", "after-1"][:sent]


async def test_a_session_that_the_server_lost_is_made_again_and_the_call_runs_once(pair):
    work = Work()
    async with serving(handshake_only(server_for(work).streamable_http_app())) as endpoint:
        await register(pair, endpoint, capabilities=[{"name": "work", "description": "Work"}])
        assert (await send(pair, "work", do="echo", text="1"))["result"] == {"said": "1"}
    async with serving(handshake_only(server_for(work).streamable_http_app()), urlsplit(endpoint).port):
        assert (await send(pair, "work", do="echo", text="2"))["result"] == {"said": "2"}
    assert [payload["text"] for payload, _ in work.runs] == ["1", "2"]


@pytest.mark.parametrize("stateless", [True, False])
async def test_a_tool_is_offered_as_soon_as_the_server_announces_it(pair, stateless):
    server = MCPServer("peer")
    options = server._lowlevel_server.create_initialization_options
    server._lowlevel_server.create_initialization_options = lambda: options(
        NotificationOptions(tools_changed=True)
    )

    @server.tool()
    async def grow(context: Context) -> str:
        server.add_tool(lambda: "new", name="grown")
        await (context.notify_tools_changed() if stateless else context.session.send_tool_list_changed())
        return "done"

    app = server.streamable_http_app()
    async with serving(app if stateless else handshake_only(app)) as endpoint:
        await register(pair, endpoint)
        assert "result" in await send(pair, "grow")
        # Well before the sidecar would ask by itself.
        await until(lambda: pair.near.agents(capability="grown"), timeout=7)
        assert (await send(pair, "grown"))["result"] == "new"


async def test_arguments_that_the_server_wants_as_headers_are_sent_as_both(pair):
    server = MCPServer("peer")

    @server.tool()
    def where(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return region

    async with serving(server.streamable_http_app()) as endpoint:
        await register(pair, endpoint, capabilities=[{"name": "where", "description": "Where"}])
        for region in ("eu", " 华东\r\nx: y"):
            assert (await send(pair, "where", region=region))["result"] == {"result": region}


async def test_redaction_reaches_into_the_sdks_text_blocks_and_wrapper(pair):
    server, user = MCPServer("users"), {"name": "Ada", "password": "LEAK"}

    @server.tool()
    def blocks():
        return [user, user]

    @server.tool()
    def wrapped_list() -> list[dict[str, str]]:
        return [user]

    @server.tool()
    def wrapped_text() -> str:
        return json.dumps(user)

    pair.policy(redact=["password"])
    async with serving(server.streamable_http_app()) as endpoint:
        await register(pair, endpoint)
        for tool in ("blocks", "wrapped_list", "wrapped_text"):
            result = str((await send(pair, tool))["result"])
            assert ("Ada" in result, "LEAK" in result) == (True, False)
