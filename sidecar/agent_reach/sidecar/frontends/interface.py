"""What frontends may use of the sidecar."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal, Protocol

from msgspec import Meta, Struct

from agent_reach.sidecar.context.accounts import Accounts
from agent_reach.sidecar.context.caller import Callers
from agent_reach.sidecar.hosting.registrations import Registrations
from agent_reach.sidecar.outbound.pipeline import Outbound
from agent_reach.sidecar.outbound.tasks import Tasks
from agent_reach.sidecar.routing.lookup import Lookup
from agent_reach.sidecar.routing.matcher import Matcher
from agent_reach.sidecar.routing.table import RouteTable


class Mesh(Protocol):
    """All that a frontend needs in order to make calls."""

    callers: Callers
    outbound: Outbound
    tasks: Tasks
    lookup: Lookup
    table: RouteTable
    folder: Path  # for what must outlast a restart

    def __hash__(self) -> int: ...


class Sidecar(Mesh, Protocol):
    """What the local HTTP API needs besides, since it also manages the sidecar."""

    registrations: Registrations
    matcher: Matcher
    accounts: Accounts

    @property
    def draining(self) -> bool: ...
    def readiness(self) -> Readiness: ...
    def status(self) -> Status: ...
    def metrics(self) -> bytes: ...
    async def drain(self, seconds: float) -> None: ...


class Readiness(Struct):
    """What a ready sidecar says of itself."""

    ready: bool
    sidecar: Annotated[str, Meta(description="This sidecar's id.")]
    scope: Annotated[str, Meta(description="Its namespace; empty for the whole mesh.")]
    control_plane: Literal["connected", "disconnected"]
    policy_revision: int


class Status(Struct):
    """Each count is zero on an idle sidecar."""

    outbound_calls: Annotated[int, Meta(description="Attempts that wait for a reply, and open streams.")]
    inbound_calls: Annotated[int, Meta(description="Calls that this sidecar's agents are running.")]
    queued_calls: Annotated[int, Meta(description="Calls that wait for a slot.")]
    context_handles: int
    chain_accounts: int
    running_tasks: int
    kept_results: Annotated[int, Meta(description="Calls whose caller has not confirmed the reply yet.")]
