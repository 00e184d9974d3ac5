"""The official MCP SDK as a server and as a client."""

import asyncio
import contextlib
import json
import socket

import httpx2
import mcp_types as types
import uvicorn
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.lowlevel import Server

from agent_reach.errors import ReachError
from tests.harness.waiting import until
from tests.sidecar.matrix.work import WorkFailed


def text(words):
    return types.TextContent(type="text", text=words)


def server_for(work):
    async def list_tools(_context, _params):
        return types.ListToolsResult(tools=[types.Tool(name="work", input_schema={"type": "object"})])

    async def call_tool(context, params):
        try:
            result = await work.run(params.arguments, context.params["_meta"])
        except WorkFailed as error:
            return types.CallToolResult(content=[text(str(error))], is_error=True)
        return types.CallToolResult(content=[text(json.dumps(result))], structured_content=result)

    return Server("peer", on_list_tools=list_tools, on_call_tool=call_tool)


def handshake_only(app):
    """The SDK serves both generations, and tells them apart by a header. This hides the newer."""

    async def older(scope, receive, send):
        if scope["type"] == "http":
            scope["headers"] = [h for h in scope["headers"] if h != (b"mcp-protocol-version", b"2026-07-28")]
        await app(scope, receive, send)

    return older


class _Uvicorn(uvicorn.Server):
    capture_signals = contextlib.nullcontext


@contextlib.asynccontextmanager
async def serving(app, port=0):
    """Gives the endpoint."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        server = _Uvicorn(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.01, ws="none"))
        running = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        try:
            yield f"mcp+http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            await running


@contextlib.asynccontextmanager
async def connected(sidecar, mode="auto", query=""):
    async with (
        httpx2.AsyncClient(timeout=60, trust_env=False, verify=False) as http,
        Client(streamable_http_client(f"{sidecar.url}/mcp{query}", http_client=http), mode=mode) as client,
    ):
        yield client


def result_of(answer):
    if answer.is_error:
        raise ReachError.from_problem(answer.structured_content)
    return answer.structured_content["result"]


async def call_in(
    mode, sidecar, agent, capability, payload, *, timeout=None, key=None, context=None, on=None
):
    arguments = {"agent": agent, "capability": capability, "payload": payload}
    arguments |= {"timeout": timeout or 0, "idempotency_key": key or ""}
    async with connected(sidecar, mode) as client:
        meta = {"reach-context": context} if context else None
        answer = await client.call_tool("call", arguments, meta=meta, progress_callback=on)
    return result_of(answer)


async def stream_in(mode, sidecar, agent, capability, payload):
    values, seen = asyncio.Queue(), []

    async def on_progress(_progress, _total, message):
        values.put_nowait(json.loads(message))

    calling = asyncio.create_task(call_in(mode, sidecar, agent, capability, payload, on=on_progress))
    calling.add_done_callback(lambda _: values.put_nowait(None))
    try:
        while value := await values.get():
            seen.append(value)
            yield value
        assert calling.result() == seen
    finally:
        calling.cancel()
        await asyncio.wait([calling])
