"""An agent and a client from the official A2A SDK, which speaks both 1.0 and 0.3."""

import asyncio
import contextlib
import socket
import uuid

import httpx
import uvicorn
from a2a.client import ClientConfig, create_client
from a2a.client.card_resolver import parse_agent_card
from a2a.helpers import get_message_text, new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import SendMessageRequest
from google.protobuf.json_format import ParseDict
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.harness.waiting import until


class Executor(AgentExecutor):
    """Runs `behaviour(context, updater)` in a task."""

    def __init__(self, behaviour):
        self.behaviour = behaviour

    async def execute(self, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        await self.behaviour(context, TaskUpdater(event_queue, context.task_id, context.context_id))

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def application(executor, *, version="1.0", skills=("work",), streaming=True, url="http://127.0.0.1:1/rpc"):
    """By default its card names a port where nothing listens, as a card behind a proxy does."""
    card = {
        "name": "peer",
        "description": "A peer",
        "version": "1",
        "capabilities": {"streaming": streaming},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [
            {"id": skill, "name": skill, "description": skill.replace("_", " "), "tags": ["test"]}
            for skill in skills
        ],
    }
    if version == "1.0":
        card["supportedInterfaces"] = [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]
    else:
        card |= {"url": url, "protocolVersion": "0.3.0"}
    handler = DefaultRequestHandler(executor, InMemoryTaskStore(), parse_agent_card(dict(card)))
    routes = create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=version == "0.3")
    return Starlette(routes=[Route("/.well-known/agent-card.json", lambda _: JSONResponse(card)), *routes])


class _Server(uvicorn.Server):
    capture_signals = contextlib.nullcontext


@contextlib.asynccontextmanager
async def serving(behaviour, *, port=0, **options):
    """Gives the endpoint."""
    app = application(Executor(behaviour), **options)
    server = _Server(uvicorn.Config(app, log_config=None, lifespan="off", timeout_graceful_shutdown=0.1))
    with socket.create_server(("127.0.0.1", port)) as listener:
        running = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        try:
            yield f"a2a+http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await running


@contextlib.asynccontextmanager
async def client_of(sidecar, agent, *, version="1.0", headers=None, streaming=False, polling=False):
    """Calls whatever the mesh's card names."""
    async with httpx.AsyncClient(timeout=60, trust_env=False, verify=False, headers=headers) as http:
        card = (await http.get(f"{sidecar.url}/a2a/{agent}/.well-known/agent-card.json")).json()
        if version == "0.3":
            del card["supportedInterfaces"]
        config = ClientConfig(httpx_client=http, streaming=streaming, polling=polling)
        yield await create_client(parse_agent_card(card), config)


def request(*parts, **fields):
    message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": list(parts), **fields}
    return ParseDict({"message": message}, SendMessageRequest())


async def host(pair, endpoint, **document):
    """Registers `peer` at the far sidecar, off the loop that serves it."""
    stored = await asyncio.to_thread(lambda: pair.far.register(name="peer", endpoint=endpoint, **document))
    await until(lambda: pair.near.agents(agent_id=stored["agent_id"]))
    return stored


async def asks_then_books(context, task):
    if context.current_task:
        wanted = get_message_text(context.current_task.history[0])
        await task.add_artifact([new_text_part(f"{wanted} to {context.get_user_input()}")])
        await task.complete()
    else:
        await task.requires_input(task.new_agent_message([new_text_part("Where to?")]))
