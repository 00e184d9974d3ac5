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
    handler: Callable[[Sidecar, Request], Awaitable[Response]] | None  # None: `LocalApi` answers it
    takes: type | None = None  # `bytes` for any body
    gives: type | None = None
    parameters: tuple[str, ...] = ()
    about: str = ""  # the summary, if it is not the handler's docstring

    @property
    def summary(self) -> str:
        return self.about or " ".join((self.handler.__doc__ or "").split())


async def _status(sidecar: Sidecar, _: Request) -> Response:
    """Counts what the sidecar holds right now."""
    return Response(200, to_json(sidecar.status()))


def _lazy(protocol: str, handler: str) -> Callable[[Sidecar, Request], Awaitable[Response]]:
    """Imported at the first request, so that other sidecars do not load it."""
    module = f"agent_reach.sidecar.frontends.{protocol}.server"
    return lambda sidecar, http: getattr(import_module(module), handler)(sidecar, http)


async def _metrics(sidecar: Sidecar, _: Request) -> Response:
    """Metrics, for Prometheus."""
    return Response(200, sidecar.metrics(), b"content-type: text/plain; version=0.0.4; charset=utf-8\r\n")


ENDPOINTS = (
    Endpoint("POST", "/v1/send", calls.send, ReachRequest, ReachReply),
    Endpoint(
        "POST",
        "/v1/call/{agent}/{capability}",
        calls.call,
        bytes,
        bytes,
        ("namespace", "timeout", "priority", "token_budget", "conversation"),
    ),
    Endpoint("POST", "/v1/route", calls.route, ReachRequest, Decision),
    Endpoint("POST", "/v1/feedback", feedback.add, Feedback, FeedbackList),
    Endpoint("GET", "/v1/feedback", feedback.list_all, gives=FeedbackList),
    Endpoint("DELETE", "/v1/feedback/{id}", feedback.remove, gives=FeedbackList),
    Endpoint("POST", "/v1/tasks", tasks.start, ReachRequest, Task),
    Endpoint("GET", "/v1/tasks/{id}", tasks.get, gives=Task, parameters=("wait",)),
    Endpoint("DELETE", "/v1/tasks/{id}", tasks.cancel, gives=Task),
    Endpoint("PUT", "/v1/agents", agents.register, Agent, Agent),
    Endpoint(
        "GET",
        "/v1/agents",
        agents.list_agents,
        gives=AgentList,
        parameters=("agent_id", "name", "namespace", "capability", "tag"),
    ),
    Endpoint("DELETE", "/v1/agents/{agent_id}", agents.deregister, gives=Agent, parameters=("namespace",)),
    Endpoint("GET", "/v1/context/{handle}", calls.context, gives=CallInfo),
    Endpoint(
        "POST",
        "/a2a/{agent}",
        _lazy("a2a", "call"),
        bytes,
        bytes,
        about="Any agent as an A2A agent, over JSON-RPC.",
    ),
    Endpoint(
        "GET",
        "/a2a/{agent}/.well-known/agent-card.json",
        _lazy("a2a", "card"),
        gives=bytes,
        about="Its A2A card.",
    ),
    Endpoint(
        "POST",
        "/mcp",
        _lazy("mcp", "handle"),
        bytes,
        bytes,
        ("namespace", "agent"),
        about="The mesh as an MCP server: find, describe and call, and a namespace's or an agent's "
        "own tools.",
    ),
    Endpoint(
        "POST",
        "/v1/drain",
        None,
        gives=Status,
        about="Takes this sidecar's agents out of the mesh until it restarts, and answers once their calls "
        "have ended or `--drain` has passed. Calls from them still go out.",
    ),
    Endpoint("GET", "/v1/status", _status, gives=Status),
    Endpoint("GET", "/metrics", _metrics, gives=bytes),
    Endpoint(
        "GET", "/v1/doctor", None, gives=Checkup, about="Checks each leg of a call, and says what to try."
    ),
    Endpoint("GET", "/healthz", None, about="Answers while the process runs."),
    Endpoint(
        "GET",
        "/readyz",
        None,
        gives=Readiness,
        about="Answers 200 once the sidecar has routes, and else says why not.",
    ),
    Endpoint(
        "GET", "/dashboard", None, about="Redirects a browser to the console, if `--console-url` names it."
    ),
    Endpoint("GET", "/openapi.json", None, about="This API, in OpenAPI 3.1."),
)
