"""Each RPC of the control plane, with a request that goes after the other tenant."""

import json
from collections.abc import Callable
from typing import NamedTuple

from agent_reach.sidecar.control.keygen import signing_request
from agent_reach.v1 import access_pb2 as access
from agent_reach.v1 import admin_pb2 as admin
from agent_reach.v1 import claims_pb2 as claims
from agent_reach.v1 import console_pb2 as console
from agent_reach.v1 import doctor_pb2 as doctor
from agent_reach.v1 import examples_pb2 as examples
from agent_reach.v1 import identity_pb2 as identity
from agent_reach.v1 import insight_pb2 as insight
from agent_reach.v1 import records_pb2 as records
from agent_reach.v1 import registry_pb2 as registry
from agent_reach.v1 import routing_pb2 as routing
from tests.system.tenancy.tenants import PAYROLL, WORDS

TOKEN, CERTIFICATE, EITHER = ("listen",), ("mesh_listen",), ("listen", "mesh_listen")
# What the wrong tenant gets.
REFUSED, ITS_OWN, NO_EFFECT = "refused", "only its own share", "an answer that changes and shows nothing"

KEY = f"{PAYROLL.namespace}/{PAYROLL.instance}"
CLAIM = claims.ClaimId(namespace=PAYROLL.namespace, agent=PAYROLL.agent, key="ab", nonce="n")


class Rpc(NamedTuple):
    ports: tuple[str, ...]
    stranger_gets: str
    request: object  # or a function that makes it from the tenants

    def request_for(self, tenants):
        return self.request(tenants) if isinstance(self.request, Callable) else self.request


def _usurper(_):
    names = {"name": PAYROLL.agent, "agent_id": PAYROLL.instance, "namespace": PAYROLL.namespace}
    return registry.RegisterRequest(document=json.dumps(names | {"endpoint": "http://127.0.0.1:1/"}))


def _joining(tenants):
    return identity.JoinRequest(signing_request=signing_request(tenants.folder / "newcomer.pem"))


def _hello(_):
    # An address that is not the stream's own is not dialled, so the owner can send this too.
    return registry.WatchRequest(hello=registry.Hello(peer_host="127.0.0.2", peer_port=1))


def _owners_sidecar(tenants):
    return access.RevokeRequest(id=tenants.treasury.http.get("/readyz").json()["sidecar"])


RPCS = {
    "Access.ListTokens": Rpc(TOKEN, REFUSED, access.ListTokensRequest()),
    "Access.RevokeToken": Rpc(TOKEN, REFUSED, access.RevokeRequest(id="admin")),
    "Access.RevokeSidecar": Rpc(TOKEN, REFUSED, _owners_sidecar),
    "Access.GetRoots": Rpc(TOKEN, REFUSED, access.GetRootsRequest()),
    "Admin.ListInstances": Rpc(TOKEN, ITS_OWN, admin.ListInstancesRequest()),
    "Admin.ListSidecars": Rpc(TOKEN, ITS_OWN, admin.ListSidecarsRequest()),
    "Admin.Evict": Rpc(TOKEN, REFUSED, admin.EvictRequest(key=KEY)),
    "Admin.GetPolicy": Rpc(TOKEN, REFUSED, admin.GetPolicyRequest()),
    "Admin.ApplyPolicy": Rpc(TOKEN, REFUSED, admin.ApplyPolicyRequest(document="{}")),
    "Admin.ListPolicies": Rpc(TOKEN, REFUSED, admin.ListPoliciesRequest()),
    "Admin.CreateToken": Rpc(TOKEN, REFUSED, admin.CreateTokenRequest(namespace=PAYROLL.namespace)),
    "Claims.Acquire": Rpc(CERTIFICATE, REFUSED, claims.AcquireRequest(id=CLAIM, only_look=True)),
    "Claims.Finish": Rpc(CERTIFICATE, REFUSED, CLAIM),
    "Claims.Release": Rpc(CERTIFICATE, REFUSED, CLAIM),
    "Console.IssueTicket": Rpc(TOKEN, NO_EFFECT, console.IssueTicketRequest()),
    "Doctor.Check": Rpc(EITHER, NO_EFFECT, doctor.CheckRequest()),
    "Examples.ListExamples": Rpc(TOKEN, NO_EFFECT, examples.ListExamplesRequest()),
    "Identity.Join": Rpc(TOKEN, NO_EFFECT, _joining),
    "Identity.FollowTrust": Rpc(CERTIFICATE, NO_EFFECT, identity.Revoked()),
    "Identity.Renew": Rpc(CERTIFICATE, NO_EFFECT, identity.RenewRequest()),
    "Insight.GetTraffic": Rpc(TOKEN, ITS_OWN, insight.GetTrafficRequest()),
    "Insight.ListCalls": Rpc(TOKEN, ITS_OWN, insight.ListCallsRequest(filter='{"both_halves": true}')),
    "Records.ListAudit": Rpc(TOKEN, ITS_OWN, records.ListAuditRequest(limit=1000)),
    "Records.Backup": Rpc(TOKEN, REFUSED, records.BackupRequest()),
    "Records.Restore": Rpc(TOKEN, REFUSED, records.RestorePiece(force=True)),
    "Registry.Register": Rpc(CERTIFICATE, REFUSED, _usurper),
    "Registry.ReportHealth": Rpc(CERTIFICATE, NO_EFFECT, registry.HealthReport(key=KEY, healthy=False)),
    "Registry.Deregister": Rpc(CERTIFICATE, NO_EFFECT, registry.DeregisterRequest(key=KEY)),
    "Registry.Watch": Rpc(CERTIFICATE, ITS_OWN, _hello),
    "Replicas.Relay": Rpc(CERTIFICATE, REFUSED, insight.Question(filter="{}")),
    "Reports.Attend": Rpc(CERTIFICATE, NO_EFFECT, insight.Answer(id=1)),
    "Routing.Match": Rpc(EITHER, ITS_OWN, routing.MatchRequest(query=WORDS)),
    "Routing.ListFeedback": Rpc(EITHER, ITS_OWN, routing.ListFeedbackRequest()),
    "Routing.AddFeedback": Rpc(
        EITHER, REFUSED, routing.AddFeedbackRequest(feedback=[{"query": "x", "capability": "pay_salarxes"}])
    ),
    "Routing.RemoveFeedback": Rpc(
        EITHER, REFUSED, lambda t: routing.RemoveFeedbackRequest(ids=[t.feedback_id])
    ),
}
