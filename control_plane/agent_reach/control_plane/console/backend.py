"""The parts of a replica that the console uses."""

from __future__ import annotations

from typing import NamedTuple

from agent_reach.control_plane.identity.sessions import Sessions
from agent_reach.control_plane.identity.tokens import Tokens
from agent_reach.control_plane.insight.insight import Insight
from agent_reach.control_plane.registry.distribution import Distribution
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.services.admin import AdminService
from agent_reach.control_plane.services.routing import RoutingService


class ConsoleBackend(NamedTuple):
    sessions: Sessions
    tokens: Tokens
    informer: Informer
    distribution: Distribution
    admin: AdminService
    routing: RoutingService
    insight: Insight
    jaeger_url: str | None
