"""Routes a request without delivering it, and takes the right answer as feedback."""

from __future__ import annotations

from agent_reach._servers.rpc.feedback import from_messages, to_messages
from agent_reach._servers.rpc.matches import decide_from
from agent_reach.control_plane.console.requests import ConsoleRequest
from agent_reach.control_plane.routing.cold_start import cold_start_options
from agent_reach.model.call import Feedback
from agent_reach.model.codec import Document, Reader
from agent_reach.v1 import routing_pb2 as pb

_SHOWN_FEEDBACK = 50


class _RouteQuery(Document, frozen=True):
    query: str
    caller_namespace: str = ""


_ROUTE_QUERY, _FEEDBACK = Reader(_RouteQuery, "request"), Reader(Feedback, "feedback")


async def route(request: ConsoleRequest) -> object:
    given = _ROUTE_QUERY.from_json(request.body)
    asked = pb.MatchRequest(query=given.query, caller_namespace=given.caller_namespace)
    answer = await request.rpc(request.backend.routing.Match, asked)
    names = {match.agent for match in answer.matches}
    matched = [agent for name in names for agent in request.instances(name=name)]
    return decide_from(asked, answer, cold_start_options(matched, request.backend.informer.policy))


async def list_feedback(request: ConsoleRequest) -> object:
    listed = await request.rpc(request.backend.routing.ListFeedback, pb.ListFeedbackRequest())
    return from_messages(listed.feedback[:_SHOWN_FEEDBACK])


async def add_feedback(request: ConsoleRequest) -> object:
    message = pb.AddFeedbackRequest(feedback=to_messages([_FEEDBACK.from_json(request.body)]))
    return from_messages((await request.rpc(request.backend.routing.AddFeedback, message)).feedback)


async def remove_feedback(request: ConsoleRequest) -> object:
    message = pb.RemoveFeedbackRequest(ids=request.query.getlist("id"))
    return from_messages((await request.rpc(request.backend.routing.RemoveFeedback, message)).feedback)
