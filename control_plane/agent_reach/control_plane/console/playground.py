"""Routes a request without delivering it, and takes the right answer as feedback."""

from __future__ import annotations

from agent_reach._servers.rpc.feedback import from_messages, to_messages
from agent_reach._servers.rpc.matches import decide_from
from agent_reach.control_plane.console.requests import ConsoleRequest
from agent_reach.control_plane.routing.cold_start import untried_options
from agent_reach.model.call import Feedback
from agent_reach.model.codec import Document, Reader
from agent_reach.v1 import routing_pb2 as pb

_SHOWN_FEEDBACK = 50


class _Question(Document, frozen=True):
    query: str
    caller_namespace: str = ""


_QUESTION, _FEEDBACK = Reader(_Question, "request"), Reader(Feedback, "feedback")


async def route(visit: ConsoleRequest) -> object:
    question = _QUESTION.from_json(visit.body)
    asked = pb.MatchRequest(query=question.query, caller_namespace=question.caller_namespace)
    answer = await visit.call(visit.backend.routing.Match, asked)
    names = {match.agent for match in answer.matches}
    matched = [agent for name in names for agent in visit.instances(name=name)]
    return decide_from(asked, answer, untried_options(matched, visit.backend.mirror.policy))


async def list_feedback(visit: ConsoleRequest) -> object:
    listed = await visit.call(visit.backend.routing.ListFeedback, pb.ListFeedbackRequest())
    return from_messages(listed.feedback[:_SHOWN_FEEDBACK])


async def add_feedback(visit: ConsoleRequest) -> object:
    request = pb.AddFeedbackRequest(feedback=to_messages([_FEEDBACK.from_json(visit.body)]))
    return from_messages((await visit.call(visit.backend.routing.AddFeedback, request)).feedback)


async def remove_feedback(visit: ConsoleRequest) -> object:
    request = pb.RemoveFeedbackRequest(ids=visit.query.getlist("id"))
    return from_messages((await visit.call(visit.backend.routing.RemoveFeedback, request)).feedback)
