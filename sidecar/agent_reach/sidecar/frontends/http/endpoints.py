"""The table of endpoints, which drives both dispatch and the OpenAPI document."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import NamedTuple

from agent_reach._servers.model.checkup import Checkup
from agent_reach.http.message import Request, Response
from agent_reach.model.agent import Agent, AgentList
from agent_reach.model.call import CallInfo, Decision, Feedback, FeedbackList, ReachReply, ReachRequest, Task
from agent_reach.model.codec import to_json
from agent_reach.sidecar.frontends.http import agents, calls, feedback, tasks
from agent_reach.sidecar.frontends.interface import Readiness, Sidecar, Status


class Endpoint(NamedTuple):
    method: str
    path: str
    summary: str
    handler: Callable[[Sidecar, Request], Awaitable[Response]] | None  # None: the gateway answers by itself
    takes: type | None = None  # `bytes` for any body
    gives: type | None = None
    parameters: tuple[str, ...] = ()


async def _status(sidecar: Sidecar, _: Request) -> Response:
    return Response(200, to_json(sidecar.status()))


def _frontend(protocol: str, handler: str) -> Callable[[Sidecar, Request], Awaitable[Response]]:
    """Imported at the first request, so that a sidecar that never gets one does not pay for it."""
    module = f"agent_reach.sidecar.frontends.{protocol}.server"
    return lambda sidecar, http: getattr(import_module(module), handler)(sidecar, http)


async def _metrics(sidecar: Sidecar, _: Request) -> Response:
    return Response(200, sidecar.metrics(), b"content-type: text/plain; version=0.0.4; charset=utf-8\r\n")


ENDPOINTS = (
    Endpoint("POST", "/v1/send", "Routes a call and delivers it.", calls.send, ReachRequest, ReachReply),
    Endpoint(
        "POST",
        "/v1/call/{agent}/{capability}",
        "Delivers by name. The body is the payload, and the agent's status, content type and body come "
        "back untouched.",
        calls.call,
        bytes,
        bytes,
        ("namespace", "timeout", "priority", "token_budget", "conversation"),
    ),
    Endpoint(
        "POST", "/v1/route", "Says where a call would go, and why.", calls.route, ReachRequest, Decision
    ),
    Endpoint(
        "POST",
        "/v1/feedback",
        "Teaches the router. Takes one, or a list.",
        feedback.add,
        Feedback,
        FeedbackList,
    ),
    Endpoint(
        "GET",
        "/v1/feedback",
        "Lists the feedback in the caller's scope.",
        feedback.list_all,
        gives=FeedbackList,
    ),
    Endpoint(
        "DELETE",
        "/v1/feedback/{id}",
        "Undoes feedback. Commas join ids.",
        feedback.remove,
        gives=FeedbackList,
    ),
    Endpoint(
        "POST",
        "/v1/tasks",
        "Starts a call that outlives its connection, and answers 202.",
        tasks.start,
        ReachRequest,
        Task,
    ),
    Endpoint(
        "GET",
        "/v1/tasks/{id}",
        "How a task stands, after up to `wait` for its end.",
        tasks.get,
        gives=Task,
        parameters=("wait",),
    ),
    Endpoint(
        "DELETE", "/v1/tasks/{id}", "Cancels a task, or forgets one that has ended.", tasks.cancel, gives=Task
    ),
    Endpoint(
        "PUT",
        "/v1/agents",
        "Registers an agent, and answers once it can be called.",
        agents.register,
        Agent,
        Agent,
    ),
    Endpoint(
        "GET",
        "/v1/agents",
        "Lists the instances that the caller may see. Each filter is exact.",
        agents.list_agents,
        gives=AgentList,
        parameters=("agent_id", "name", "namespace", "capability", "tag"),
    ),
    Endpoint(
        "DELETE",
        "/v1/agents/{agent_id}",
        "Removes one of this sidecar's instances, and answers once its running calls have ended.",
        agents.deregister,
        gives=Agent,
        parameters=("namespace",),
    ),
    Endpoint(
        "GET", "/v1/context/{handle}", "What an agent may know of its call.", calls.context, gives=CallInfo
    ),
    Endpoint(
        "POST",
        "/a2a/{agent}",
        "Any agent as an A2A agent, over JSON-RPC.",
        _frontend("a2a", "call"),
        bytes,
        bytes,
    ),
    Endpoint(
        "GET",
        "/a2a/{agent}/.well-known/agent-card.json",
        "Its A2A card.",
        _frontend("a2a", "card"),
        gives=bytes,
    ),
    Endpoint(
        "POST",
        "/mcp",
        "The mesh as an MCP server: find, describe and call, and a namespace's or an agent's own tools.",
        _frontend("mcp", "handle"),
        bytes,
        bytes,
        ("namespace", "agent"),
    ),
    Endpoint(
        "POST",
        "/v1/drain",
        "Takes this sidecar's agents out of the mesh until it restarts, and answers once their calls have "
        "ended or `--drain` has passed. Calls from them still go out.",
        None,
        gives=Status,
    ),
    Endpoint("GET", "/v1/status", "Counts what the sidecar holds right now.", _status, gives=Status),
    Endpoint("GET", "/metrics", "Metrics, for Prometheus.", _metrics, gives=bytes),
    Endpoint("GET", "/v1/doctor", "Checks each leg of a call, and says what to try.", None, gives=Checkup),
    Endpoint("GET", "/healthz", "Answers while the process runs.", None),
    Endpoint(
        "GET",
        "/readyz",
        "Answers 200 once the sidecar has routes, and else says why not.",
        None,
        gives=Readiness,
    ),
    Endpoint("GET", "/dashboard", "Redirects a browser to the console, if `--console-url` names it.", None),
    Endpoint("GET", "/openapi.json", "This API, in OpenAPI 3.1.", None),
)
