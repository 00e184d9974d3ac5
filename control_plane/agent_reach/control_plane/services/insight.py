"""The Insight service, and the Reports and Replicas services through which it gathers traffic."""

from __future__ import annotations

from msgspec import DecodeError, json

from agent_reach._servers.model.insight import DEFAULT_WINDOW, CallFilter
from agent_reach.control_plane.identity.callers import Context, calling_sidecar, token_claims
from agent_reach.control_plane.identity.tokens import Tokens
from agent_reach.control_plane.insight.insight import Insight
from agent_reach.control_plane.insight.report_streams import ReportStreams
from agent_reach.errors import InvalidRequest
from agent_reach.v1 import insight_pb2 as pb
from agent_reach.v1.insight_pb2_grpc import InsightServicer, ReplicasServicer, ReportsServicer


class InsightService(InsightServicer):
    def __init__(self, tokens: Tokens, insight: Insight) -> None:
        self._tokens, self._insight = tokens, insight

    async def GetTraffic(self, request: pb.GetTrafficRequest, context: Context) -> pb.GetTrafficResponse:
        scope = token_claims(context, self._tokens).scope
        traffic = await self._insight.traffic(scope, request.window or DEFAULT_WINDOW)
        return pb.GetTrafficResponse(traffic=json.encode(traffic).decode())

    async def ListCalls(self, request: pb.ListCallsRequest, context: Context) -> pb.ListCallsResponse:
        scope = token_claims(context, self._tokens).scope
        try:
            wanted = json.decode(request.filter or "{}", type=CallFilter)
        except (DecodeError, RecursionError) as error:
            raise InvalidRequest(f"The filter must be a CallFilter in JSON: {error}.") from None
        page = await self._insight.page(scope, wanted, request.after if request.HasField("after") else None)
        return pb.ListCallsResponse(
            calls=json.encode(page.calls).decode(), notes=page.notes, cursor=page.cursor
        )


class ReportsService(ReportsServicer):
    def __init__(self, streams: ReportStreams) -> None:
        self._streams = streams

    async def Attend(self, request_iterator: object, context: Context) -> None:  # type: ignore[override]
        await self._streams.serve(calling_sidecar(context), context)


class ReplicasService(ReplicasServicer):
    def __init__(self, streams: ReportStreams) -> None:
        self._streams = streams

    async def Relay(self, request: pb.Question, context: Context) -> pb.Answers:
        """`AuthInterceptor` lets only replicas call this."""
        return pb.Answers(by_sidecar=await self._streams.ask(request))
