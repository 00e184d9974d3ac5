"""The Admin service."""

from __future__ import annotations

from agent_reach._servers.model.policy import POLICY
from agent_reach.control_plane.identity.callers import Context, admin_actor, token_claims
from agent_reach.control_plane.identity.manager import IdentityManager
from agent_reach.control_plane.identity.tokens import DEFAULT_LIFETIME
from agent_reach.control_plane.policy.revisions import Policies, to_message
from agent_reach.control_plane.registry.distribution import Distribution
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.registry.registrar import Registrar
from agent_reach.control_plane.services.policy_copies import shown_to
from agent_reach.model.names import within
from agent_reach.v1 import admin_pb2 as pb
from agent_reach.v1.admin_pb2_grpc import AdminServicer
from agent_reach.v1.registry_pb2 import PolicyRevision


class AdminService(AdminServicer):
    def __init__(
        self,
        manager: IdentityManager,
        informer: Informer,
        distribution: Distribution,
        registrar: Registrar,
        policies: Policies,
    ) -> None:
        self._tokens, self._informer, self._distribution = manager.tokens, informer, distribution
        self._manager = manager
        self._registrar, self._policies = registrar, policies

    async def ListInstances(
        self, request: pb.ListInstancesRequest, context: Context
    ) -> pb.ListInstancesResponse:
        filters = {field.name: value for field, value in request.ListFields()}
        found = self._distribution.visible_to(token_claims(context, self._tokens).scope, **filters)
        return pb.ListInstancesResponse(instances=[route.message for route in found])

    async def ListSidecars(
        self, request: pb.ListSidecarsRequest, context: Context
    ) -> pb.ListSidecarsResponse:
        scope, informer = token_claims(context, self._tokens).scope, self._informer
        return pb.ListSidecarsResponse(
            sidecars=[
                pb.Sidecar(
                    id=sidecar_id,
                    scope=record.scope,
                    address=record.address,
                    hostname=record.hostname,
                    version=record.version,
                    token_id=record.token_id,
                    revoked=bool(self._manager.interceptor.revocation(sidecar_id, record.token_id)),
                    live=bool(informer.leases_of(sidecar_id)),
                    instances=sum(
                        not informer.instances[k].record.evicted for k in informer.hosted_by(sidecar_id)
                    ),
                )
                for sidecar_id, record in sorted(informer.sidecars.items())
                if within(record.scope, scope)
            ]
        )

    async def Evict(self, request: pb.EvictRequest, context: Context) -> pb.EvictResponse:
        await self._registrar.evict(request.key, admin_actor(context, self._tokens))
        return pb.EvictResponse()

    async def GetPolicy(self, request: pb.GetPolicyRequest, context: Context) -> PolicyRevision:
        claims = token_claims(context, self._tokens)
        if claims.role == "read" and not request.revision:
            return shown_to(claims.scope, await self._policies.get(0))
        admin_actor(context, self._tokens)
        return to_message(await self._policies.get(request.revision))

    async def ApplyPolicy(self, request: pb.ApplyPolicyRequest, context: Context) -> PolicyRevision:
        actor = admin_actor(context, self._tokens)
        based_on = request.based_on if request.HasField("based_on") else None
        await self._informer.wait_connected()
        applied = await self._policies.apply(
            POLICY.from_json(request.document.encode()), request.note, based_on, actor
        )
        await self._informer.wait_for(applied.store_revision)
        return to_message(applied.record)

    async def ListPolicies(
        self, request: pb.ListPoliciesRequest, context: Context
    ) -> pb.ListPoliciesResponse:
        admin_actor(context, self._tokens)
        return pb.ListPoliciesResponse(revisions=map(to_message, await self._policies.history()))

    async def CreateToken(self, request: pb.CreateTokenRequest, context: Context) -> pb.CreateTokenResponse:
        actor = admin_actor(context, self._tokens)
        claims = self._tokens.new_claims(
            "read" if request.read_only else "join",
            request.namespace,
            request.agent,
            request.lifetime or DEFAULT_LIFETIME,
        )
        token = await self._manager.token_store.create(actor, claims)
        return pb.CreateTokenResponse(token=token.reveal(), id=claims.id, expires_at=claims.expires_at)
