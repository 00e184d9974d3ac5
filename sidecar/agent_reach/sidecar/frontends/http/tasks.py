"""The endpoints that start, read and cancel tasks."""

from __future__ import annotations

from agent_reach.errors import InvalidRequest
from agent_reach.http.message import Request, Response
from agent_reach.model.duration import Duration
from agent_reach.sidecar.context.caller import CallOptions
from agent_reach.sidecar.frontends.interface import Mesh
from agent_reach.sidecar.frontends.parsing import SEND_BODY, path_of, payload_of, query_parameters

_MAX_WAIT_SECONDS = 300


async def start(mesh: Mesh, http: Request) -> Response:
    """Starts a call that outlives its connection, and answers 202."""
    with mesh.callers.identify(http.headers) as caller:
        request = SEND_BODY.from_json(http.body)
        if request.broadcast:
            raise InvalidRequest("A task goes to one agent. Leave `broadcast` out, or use /v1/send.")
        return Response(202, await mesh.tasks.start(caller, CallOptions(), request, payload_of(request)))


async def get(mesh: Mesh, http: Request) -> Response:
    """How a task stands, after up to `wait` for its end."""
    wait = query_parameters(http.target, "wait").get("wait", "0")
    try:
        seconds = 0 if wait == "0" else min(Duration.parse(wait), _MAX_WAIT_SECONDS)
    except ValueError as error:
        raise InvalidRequest(f"`wait`: {error}.") from None
    return Response(200, await mesh.tasks.get(*_task_and_caller(mesh, http), seconds))


async def cancel(mesh: Mesh, http: Request) -> Response:
    """Cancels a task, or forgets one that has ended."""
    return Response(200, await mesh.tasks.cancel(*_task_and_caller(mesh, http)))


def _task_and_caller(mesh: Mesh, http: Request) -> tuple[str, str]:
    task_id = path_of(http.target, b"/v1/tasks/").decode("latin-1")
    return task_id, mesh.callers.identify(http.headers).namespace
