"""The endpoints of long work."""

from __future__ import annotations

from agent_reach.errors import InvalidRequest
from agent_reach.http.message import JSON, Request, Response
from agent_reach.model.duration import Duration
from agent_reach.sidecar.app import App
from agent_reach.sidecar.context.caller import Caller
from agent_reach.sidecar.frontends.http.calls import payload_of, read_request
from agent_reach.sidecar.frontends.http.query import query_parameters

_MAX_WAIT = 300


async def start(core: App, http: Request) -> Response:
    with Caller(http.headers, core.identity, core.inbound.visits) as origin:
        request = read_request(http.body)
        if request.broadcast:
            raise InvalidRequest("A task goes to one agent. Leave `broadcast` out, or use /v1/send.")
        origin.wants_stream, body = False, payload_of(request)
        return Response(
            202, await core.tasks.start(origin, lambda: core.outbound.call(origin, request, JSON, body))
        )


async def get(core: App, http: Request) -> Response:
    wait = query_parameters(http.target, "wait").get("wait", "0")
    try:
        seconds = 0 if wait == "0" else min(Duration.parse(wait), _MAX_WAIT)
    except ValueError as error:
        raise InvalidRequest(f"`wait`: {error}.") from None
    return Response(200, await core.tasks.get(*_task_and_caller(core, http), seconds))


async def cancel(core: App, http: Request) -> Response:
    return Response(200, await core.tasks.cancel(*_task_and_caller(core, http)))


def _task_and_caller(core: App, http: Request) -> tuple[str, str]:
    task_id = http.target.partition(b"?")[0].removeprefix(b"/v1/tasks/").decode("latin-1")
    return task_id, Caller(http.headers, core.identity, core.inbound.visits).namespace
