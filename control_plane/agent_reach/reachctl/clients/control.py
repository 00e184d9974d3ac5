"""A client for the control plane's operator API: listings, policy, tokens, matching and feedback."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar
from urllib.parse import urlsplit

import grpc
from msgspec import json

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.model.insight import CallFilter, Traffic
from agent_reach._servers.model.policy import POLICY, Policy
from agent_reach._servers.model.record import CallRecord
from agent_reach._servers.rpc.channel import CHANNEL_OPTIONS, fetch_root
from agent_reach._servers.rpc.checkup import CHECK_SECONDS
from agent_reach._servers.rpc.status import from_rpc_error
from agent_reach._servers.rpc.token import Token
from agent_reach.errors import Forbidden, Unavailable
from agent_reach.model.agent import AGENT, ListedAgent
from agent_reach.reachctl.clients.written_examples import WrittenExamples
from agent_reach.reachctl.output import print_note
from agent_reach.v1 import (
    access_pb2,
    access_pb2_grpc,
    admin_pb2,
    admin_pb2_grpc,
    console_pb2,
    console_pb2_grpc,
    doctor_pb2,
    doctor_pb2_grpc,
    examples_pb2,
    examples_pb2_grpc,
    insight_pb2,
    insight_pb2_grpc,
    records_pb2,
    records_pb2_grpc,
    routing_pb2,
    routing_pb2_grpc,
)
from agent_reach.v1.registry_pb2 import PolicyRevision

Reply = TypeVar("Reply")

WAIT_FOR_MODEL = 300
_TIMEOUT = 20
_WHOLE_STORE_TIMEOUT = 3600


class ControlClient:
    """Talks to the first of `replicas` that answers. Every method raises `ReachError`."""

    def __init__(self, replicas: Sequence[Address], token: Token) -> None:
        self._token = token
        self._replica, self._channel = _connect(replicas, token)
        self._access = access_pb2_grpc.AccessStub(self._channel)
        self._admin = admin_pb2_grpc.AdminStub(self._channel)
        self._insight = insight_pb2_grpc.InsightStub(self._channel)
        self._records = records_pb2_grpc.RecordsStub(self._channel)
        self._routing = routing_pb2_grpc.RoutingStub(self._channel)

    def agents(self, **filters: str) -> list[ListedAgent]:
        reply = self._call(self._admin.ListInstances, admin_pb2.ListInstancesRequest(**filters))
        return [
            ListedAgent.of(
                AGENT.from_json(instance.document.encode()),
                healthy=instance.healthy,
                suspect=instance.suspect,
                sidecar=instance.sidecar_id,
            )
            for instance in reply.instances
        ]

    def written_examples(self, namespace: str, agent: str = "") -> list[WrittenExamples]:
        def fetch(request: examples_pb2.ListExamplesRequest, **options: Any) -> list[WrittenExamples]:
            try:
                reply = examples_pb2_grpc.ExamplesStub(self._channel).ListExamples(request, **options)
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.UNIMPLEMENTED:  # an older release writes none
                    return []
                raise
            return [
                WrittenExamples(c.namespace, c.agent, c.capability, c.description, list(c.examples), c.model)
                for c in reply.capabilities
            ]

        return self._call(fetch, examples_pb2.ListExamplesRequest(namespace=namespace, agent=agent))

    def console_ticket(self) -> tuple[str, str]:
        """Returns the console's URL and a sign-in ticket."""
        issue = console_pb2_grpc.ConsoleStub(self._channel).IssueTicket
        reply = self._call(issue, console_pb2.IssueTicketRequest())
        url = urlsplit(reply.url)
        if (address := Address(url.hostname or "", url.port or 0)).is_wildcard:
            url = url._replace(netloc=str(address._replace(host=self._replica.host)))
        return url.geturl(), reply.ticket

    def sidecars(self) -> Sequence[admin_pb2.Sidecar]:
        return self._call(self._admin.ListSidecars, admin_pb2.ListSidecarsRequest()).sidecars

    def check(self) -> doctor_pb2.CheckResponse:
        check = doctor_pb2_grpc.DoctorStub(self._channel).Check
        return self._call(check, doctor_pb2.CheckRequest(), CHECK_SECONDS)

    def evict(self, key: str) -> None:
        self._call(self._admin.Evict, admin_pb2.EvictRequest(key=key))

    def policy(self, revision: int = 0) -> PolicyRevision:
        """Revision 0 means the current one."""
        return self._call(self._admin.GetPolicy, admin_pb2.GetPolicyRequest(revision=revision))

    def policy_or_defaults(self) -> Policy:
        try:
            return POLICY.from_json(self.policy().document.encode())
        except Forbidden:
            print_note("This token cannot read the policy, so the default settings are assumed.")
            return Policy()

    def policy_history(self) -> Sequence[PolicyRevision]:
        return self._call(self._admin.ListPolicies, admin_pb2.ListPoliciesRequest()).revisions

    def apply_policy(self, document: str, *, note: str, based_on: int | None) -> PolicyRevision:
        request = admin_pb2.ApplyPolicyRequest(document=document, note=note, based_on=based_on)
        return self._call(self._admin.ApplyPolicy, request)

    def create_token(
        self, namespace: str, agent: str, lifetime: float, *, read_only: bool
    ) -> admin_pb2.CreateTokenResponse:
        request = admin_pb2.CreateTokenRequest(
            namespace=namespace, agent=agent, lifetime=lifetime, read_only=read_only
        )
        return self._call(self._admin.CreateToken, request)

    def tokens(self) -> Sequence[access_pb2.ListedToken]:
        return self._call(self._access.ListTokens, access_pb2.ListTokensRequest()).tokens

    def revoke_token(self, id_: str, *, unlisted: bool) -> access_pb2.RevokeResponse:
        return self._call(self._access.RevokeToken, access_pb2.RevokeRequest(id=id_, unlisted=unlisted))

    def revoke_sidecar(self, id_: str, *, unlisted: bool) -> access_pb2.RevokeResponse:
        return self._call(self._access.RevokeSidecar, access_pb2.RevokeRequest(id=id_, unlisted=unlisted))

    def roots(self) -> access_pb2.RootsInUse:
        return self._call(self._access.GetRoots, access_pb2.GetRootsRequest())

    def match(self, request: routing_pb2.MatchRequest, timeout: float) -> routing_pb2.MatchResponse:
        return self._call(self._routing.Match, request, timeout)

    def add_feedback(self, feedback: Iterable[routing_pb2.Feedback]) -> routing_pb2.FeedbackList:
        request = routing_pb2.AddFeedbackRequest(feedback=feedback)
        return self._call(self._routing.AddFeedback, request, WAIT_FOR_MODEL)

    def list_feedback(self) -> routing_pb2.FeedbackList:
        return self._call(self._routing.ListFeedback, routing_pb2.ListFeedbackRequest())

    def remove_feedback(self, ids: Iterable[str]) -> routing_pb2.FeedbackList:
        return self._call(self._routing.RemoveFeedback, routing_pb2.RemoveFeedbackRequest(ids=ids))

    def audit(self, namespace: str, action: str, limit: int) -> Sequence[records_pb2.AuditEntry]:
        request = records_pb2.ListAuditRequest(namespace=namespace, action=action, limit=limit)
        return self._call(self._records.ListAudit, request).entries

    def traffic(self, window: int) -> Traffic:
        reply = self._call(self._insight.GetTraffic, insight_pb2.GetTrafficRequest(window=window))
        return json.decode(reply.traffic, type=Traffic)

    def calls(
        self, wanted: CallFilter, after: insight_pb2.Cursor | None = None
    ) -> tuple[list[CallRecord], insight_pb2.ListCallsResponse]:
        """Newest first, and the reply with its notes and cursor."""
        request = insight_pb2.ListCallsRequest(filter=json.encode(wanted).decode(), after=after)
        reply = self._call(self._insight.ListCalls, request)
        return json.decode(reply.calls, type=list[CallRecord]), reply

    def backup(self) -> bytes:
        def download(request: records_pb2.BackupRequest, **options: Any) -> bytes:
            return b"".join(piece.content for piece in self._records.Backup(request, **options))

        return self._call(download, records_pb2.BackupRequest(), _WHOLE_STORE_TIMEOUT)

    def restore(self, content: bytes, *, force: bool) -> records_pb2.RestoreResponse:
        from agent_reach.control_plane.backup.archive import PIECE

        pieces = (
            records_pb2.RestorePiece(content=content[start : start + PIECE], force=force)
            for start in range(0, len(content), PIECE)
        )
        return self._call(self._records.Restore, pieces, _WHOLE_STORE_TIMEOUT)

    def _call(self, method: Callable[..., Reply], request: object, timeout: float = _TIMEOUT) -> Reply:
        try:
            return method(request, metadata=self._token.metadata(), timeout=timeout)
        except grpc.RpcError as error:
            raise from_rpc_error(error) from None


def _connect(replicas: Sequence[Address], token: Token) -> tuple[Address, grpc.Channel]:
    try:
        root = fetch_root(replicas[0], token)
    except Unavailable:
        if len(replicas) == 1:
            raise
        return _connect(replicas[1:], token)
    credentials = grpc.ssl_channel_credentials(root)
    return replicas[0], grpc.secure_channel(str(replicas[0]), credentials, CHANNEL_OPTIONS)
