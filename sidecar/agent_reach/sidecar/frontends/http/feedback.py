"""The endpoints that teach the router. The control plane checks and keeps what they are given."""

from __future__ import annotations

from urllib.parse import unquote

from agent_reach._servers.rpc.feedback import from_messages, to_messages
from agent_reach.http.message import Request, Response
from agent_reach.model.call import Feedback, FeedbackList
from agent_reach.model.codec import Reader, to_json
from agent_reach.model.limits import MAX_LABELS
from agent_reach.model.text import without_bom
from agent_reach.sidecar.frontends.interface import Sidecar
from agent_reach.sidecar.frontends.parsing import path_of
from agent_reach.v1 import routing_pb2 as pb

_RPC_SECONDS = 60
_ONE, _SEVERAL = Reader(Feedback, "feedback"), Reader(list[Feedback], "feedback")


async def add(sidecar: Sidecar, http: Request) -> Response:
    """Teaches the router. Takes one, or a list."""
    several = without_bom(http.body).lstrip().startswith(b"[")
    given = _SEVERAL.from_json(http.body) if several else [_ONE.from_json(http.body)]
    del given[MAX_LABELS + 1 :]  # enough to be refused; each takes a kilobyte as a message
    request = pb.AddFeedbackRequest(caller_namespace=_caller(sidecar, http), feedback=to_messages(given))
    return _listed(await sidecar.matcher.update(lambda stub: stub.AddFeedback(request, timeout=_RPC_SECONDS)))


async def list_all(sidecar: Sidecar, http: Request) -> Response:
    """Lists the feedback in the caller's scope."""
    request = pb.ListFeedbackRequest(caller_namespace=_caller(sidecar, http))
    return _listed(await sidecar.matcher.ask(lambda stub: stub.ListFeedback(request, timeout=_RPC_SECONDS)))


async def remove(sidecar: Sidecar, http: Request) -> Response:
    """Undoes feedback. Commas join ids."""
    ids = unquote(path_of(http.target, b"/v1/feedback/")).split(",")
    request = pb.RemoveFeedbackRequest(caller_namespace=_caller(sidecar, http), ids=ids)
    return _listed(
        await sidecar.matcher.update(lambda stub: stub.RemoveFeedback(request, timeout=_RPC_SECONDS))
    )


def _caller(sidecar: Sidecar, http: Request) -> str:
    return sidecar.callers.identify(http.headers).namespace


def _listed(answer: pb.FeedbackList) -> Response:
    return Response(200, to_json(FeedbackList(from_messages(answer.feedback))))
