"""The endpoints that teach the router. The control plane checks and keeps what they are given."""

from __future__ import annotations

from urllib.parse import unquote

from agent_reach._servers.rpc.feedback import from_messages, to_messages
from agent_reach.http.message import Request, Response
from agent_reach.model.call import Feedback, FeedbackList
from agent_reach.model.codec import Reader, to_json
from agent_reach.model.limits import MAX_LABELS
from agent_reach.sidecar.app import App
from agent_reach.sidecar.context.caller import Caller
from agent_reach.v1 import routing_pb2 as pb

_RPC_SECONDS = 60
_ONE, _SEVERAL = Reader(Feedback, "feedback"), Reader(list[Feedback], "feedback")


async def add(core: App, http: Request) -> Response:
    several = http.body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    given = _SEVERAL.from_json(http.body) if several else [_ONE.from_json(http.body)]
    del given[MAX_LABELS + 1 :]  # enough to be refused; each takes a kilobyte as a message
    request = pb.AddFeedbackRequest(caller_namespace=_caller(core, http), feedback=to_messages(given))
    return _listed(
        await core.matcher.teach(lambda routing: routing.AddFeedback(request, timeout=_RPC_SECONDS))
    )


async def list_all(core: App, http: Request) -> Response:
    request = pb.ListFeedbackRequest(caller_namespace=_caller(core, http))
    return _listed(
        await core.matcher.ask(lambda routing: routing.ListFeedback(request, timeout=_RPC_SECONDS))
    )


async def remove(core: App, http: Request) -> Response:
    ids = unquote(http.target.partition(b"?")[0].removeprefix(b"/v1/feedback/")).split(",")
    request = pb.RemoveFeedbackRequest(caller_namespace=_caller(core, http), ids=ids)
    return _listed(
        await core.matcher.teach(lambda routing: routing.RemoveFeedback(request, timeout=_RPC_SECONDS))
    )


def _caller(core: App, http: Request) -> str:
    return Caller(http.headers, core.identity, core.inbound.visits).namespace


def _listed(answer: pb.FeedbackList) -> Response:
    return Response(200, to_json(FeedbackList(from_messages(answer.feedback))))
